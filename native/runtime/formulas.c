/* A trace's shape arithmetic, replayed between the rounds of a loop. */
#include "runtime.h"

static bool compute(int64_t operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case SAMPAN_FORMULA_ADD: return !__builtin_add_overflow(a, b, result);
    case SAMPAN_FORMULA_MUL: return !__builtin_mul_overflow(a, b, result);
    case SAMPAN_FORMULA_MIN: *result = min64(a, b); return true;
    case SAMPAN_FORMULA_MAX: *result = max64(a, b); return true;
    case SAMPAN_FORMULA_EQUAL: *result = a == b; return true;
    case SAMPAN_FORMULA_LESS: *result = a < b; return true;
    case SAMPAN_FORMULA_FITS_BITS: *result = a >> (b - 1) == 0 || a >> (b - 1) == -1; return true;
    }
    if (b == 0 || (a == INT64_MIN && b == -1)) return false;
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0); /* Python's division rounds down */
    *result = operation == SAMPAN_FORMULA_FLOORDIV ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
    return true;
}

bool replay_formulas(const sampan_variant *variant, int64_t first, int64_t end, sampan_tensor *tensors) {
    int64_t *slots = variant->slots;
    for (const sampan_formula *formula = variant->formulas + first; formula < variant->formulas + end; formula++) {
        const int64_t result = formula->result, left = formula->left, right = formula->right;
        switch (formula->operation) {
        case SAMPAN_FORMULA_GET_RANK: slots[result] = tensors[left].rank; break;
        case SAMPAN_FORMULA_GET_SIZE: slots[result] = tensors[left].shape[right]; break;
        case SAMPAN_FORMULA_GET_BYTE: slots[result] = ((const uint8_t *)tensors[left].data)[right]; break;
        case SAMPAN_FORMULA_GET_INT32: slots[result] = ((const int32_t *)tensors[left].data)[right]; break;
        case SAMPAN_FORMULA_GET_INT64: slots[result] = ((const int64_t *)tensors[left].data)[right]; break;
        case SAMPAN_FORMULA_SET_RANK: tensors[result].rank = right; break;
        case SAMPAN_FORMULA_SET_SIZE: tensors[result].shape[right] = slots[left]; break;
        case SAMPAN_FORMULA_SET_INT32: ((int32_t *)(intptr_t)slots[result])[right] = (int32_t)slots[left]; break;
        case SAMPAN_FORMULA_SET_INT64: ((int64_t *)(intptr_t)slots[result])[right] = slots[left]; break;
        case SAMPAN_FORMULA_SET_TERM: variant->terms[result] = slots[left]; break;
        case SAMPAN_FORMULA_REQUIRE:
            if (slots[left] != right) return false;
            break;
        case SAMPAN_FORMULA_REQUIRE_AT_MOST:
            if (slots[left] > right) return false;
            break;
        default:
            if (!compute(formula->operation, slots[left], slots[right], &slots[result])) return false;
        }
    }
    return true;
}

/* Measures a convolution's weights, once. That tells whether they suit Winograd, and how much each input counts. */
#include "products/formats/format.h"

/* What is measured of each filter, which is all the weights of one output channel. */
enum sampan_survey {
    SAMPAN_SURVEY_ENERGY,     /* the sum of squares */
    SAMPAN_SURVEY_RARER_SIGN, /* how many weights have the less common sign */
    SAMPAN_SURVEY_FRACTIONS,  /* how many are no multiple of 1 / 256 */
    SAMPAN_SURVEY_LEAST_TAP,  /* the fewest weights other than zero that one tap has */
    SAMPAN_SURVEY_MEASURES
};

typedef struct {
    const void *in; /* the panels of a convolution */
    float *filters; /* [measures, out_channels] */
    float *gains;   /* for each input channel: its shares of the filters' energies, summed */
    int64_t taps, in_channels, out_channels, format;
} sampan_winograd_survey_args;

static void survey_filters(sampan_context *context, const sampan_winograd_survey_args *args) {
    vec *energies = thread_scratch(context, 0, args->in_channels * (LANES + args->taps * PANEL) * FLOAT_BYTES);
    if (!energies) return;
    float *room = (float *)(energies + args->in_channels);
    const float *panel = NULL;
    memset(args->gains, 0, (size_t)args->in_channels * sizeof(float));
    for (int64_t filter = 0; filter < args->out_channels; filter += LANES) {
        if (filter % PANEL == 0)
            panel = panel_floats(format_at(args->format), args->in, args->taps, args->in_channels, filter, room);
        vec found[SAMPAN_SURVEY_MEASURES] = {[SAMPAN_SURVEY_LEAST_TAP] = splat(INFINITY)};
        vec positives = splat(0), negatives = splat(0);
        memset(energies, 0, (size_t)args->in_channels * sizeof(vec));
        for (int64_t tap = 0; tap < args->taps; tap++) {
            vec above = splat(0), below = splat(0);
            for (int64_t channel = 0; channel < args->in_channels; channel++) {
                const vec w = load(panel + (tap * args->in_channels + channel) * PANEL + filter % PANEL);
                energies[channel] = fmadd(w, w, energies[channel]);
                above += truth(w > 0), below += truth(w < 0);
                found[SAMPAN_SURVEY_FRACTIONS] += truth(vround(w * 256) != w * 256);
            }
            positives += above, negatives += below;
            found[SAMPAN_SURVEY_LEAST_TAP] = vmin(found[SAMPAN_SURVEY_LEAST_TAP], above + below);
        }
        found[SAMPAN_SURVEY_RARER_SIGN] = vmin(positives, negatives);
        for (int64_t channel = 0; channel < args->in_channels; channel++)
            found[SAMPAN_SURVEY_ENERGY] += energies[channel];
        const vec share = choose(found[SAMPAN_SURVEY_ENERGY] > 0, 1 / found[SAMPAN_SURVEY_ENERGY], splat(0));
        for (int64_t channel = 0; channel < args->in_channels; channel++)
            args->gains[channel] += sum_lanes(energies[channel] * share);
        for (int measure = 0; measure < SAMPAN_SURVEY_MEASURES; measure++)
            store_some(args->filters + measure * args->out_channels + filter, found[measure],
                       args->out_channels - filter);
    }
}

KERNEL(winograd_survey) {
    const uint64_t mode = swap_float_mode(PRODUCT_FLOAT_MODE); /* to see the weights as the products do */
    survey_filters(context, args);
    swap_float_mode(mode);
}

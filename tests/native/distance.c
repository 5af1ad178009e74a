/* Prints how many of 10,000 jobs are shared, if handovers take these times in turn: distance CYCLES SECONDS... */
#include "distance.h"

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    if (count < 3) return 1;
    distance workers = {0};
    int shared = 0;
    for (int job = 0, turn = 0; job < 10000; job++) {
        if (!is_worth_sharing(&workers, atof(arguments[1]))) continue;
        shared++;
        if (is_timing(&workers)) record_handover(&workers, atof(arguments[2 + turn++ % (count - 2)]));
    }
    printf("%d\n", shared);
    return 0;
}

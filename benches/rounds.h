// Clocks, statistics and verdicts for the benchmarks.
#pragma once
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MIN_ROUNDS = 20, MAX_ROUNDS = 1000 };
static int rounds = 30;

// Takes a leading `--rounds N`, and returns the arguments that follow.
static inline char **read_rounds(char **arguments, int by_default) {
    rounds = by_default;
    if (!arguments[1] || strcmp(arguments[1], "--rounds"))
        return arguments + 1;
    rounds = arguments[2] ? atoi(arguments[2]) : 0;
    if (rounds < 2 || rounds > MAX_ROUNDS) {
        fprintf(stderr, "--rounds takes a number from 2 to %d\n", MAX_ROUNDS);
        exit(2);
    }
    return arguments + 3;
}

static inline double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Student's t for a 95% interval. Degrees of freedom between two entries take the wider.
static inline double t_95(int freedom) {
    static const double table[][2] = {{59, 2.001}, {29, 2.045}, {19, 2.093}, {11, 2.201}, {7, 2.365},
                                      {4, 2.776},  {3, 3.182},  {2, 4.303},  {1, 12.706}};
    int row = 0;
    while (table[row][0] > freedom)
        row++;
    return table[row][1];
}

struct interval {
    double mean, half_width;
};

static inline struct interval interval_of(const double *values) {
    double mean = 0, squares = 0;
    for (int i = 0; i < rounds; i++)
        mean += values[i] / rounds;
    for (int i = 0; i < rounds; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    return (struct interval){mean, t_95(rounds - 1) * sqrt(squares / (rounds - 1) / rounds)};
}

static inline struct interval show_in(const char *unit, const char *title, const double *values) {
    struct interval interval = interval_of(values);
    printf("%-52s %7.1f +- %.1f %s\n", title, interval.mean, interval.half_width, unit);
    return interval;
}

static inline struct interval show(const char *title, const double *values_ns) {
    return show_in("ns", title, values_ns);
}

// The ratio of the means. Its interval is from what each round leaves over, so drift that a pair shares cancels.
static inline struct interval show_ratio(const char *title, const double *values, const double *baseline) {
    double divisor = interval_of(baseline).mean, ratio = interval_of(values).mean / divisor, residues[MAX_ROUNDS];
    for (int i = 0; i < rounds; i++)
        residues[i] = (values[i] - ratio * baseline[i]) / divisor;
    struct interval interval = {ratio, interval_of(residues).half_width};
    printf("%-52s %7.3f +- %.3f x\n", title, interval.mean, interval.half_width);
    return interval;
}

// How far a control is from zero, beyond its own noise. Any other comparison may be off by as much.
static inline double bias_of(struct interval control) {
    return fmax(0, fabs(control.mean) - control.half_width);
}

static inline const char *verdict(struct interval measured, double bias, double at_most) {
    if (rounds < MIN_ROUNDS)
        return "unresolved, with fewer than 20 rounds";
    double doubt = measured.half_width + bias;
    return measured.mean + doubt <= at_most ? "met" : measured.mean - doubt > at_most ? "missed" : "unresolved";
}

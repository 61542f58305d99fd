/* What the MPI test programs share: assertions, and buffers whose every byte can be checked. */
#pragma once

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "rank %d: %s:%d: %s\n", rank, __FILE__, __LINE__, #condition); \
            MPI_Abort(WORLD, 1); \
        } \
    } while (0)

/* Runs one test on every rank and names it, so that a log shows where a hang began. */
#define RUN(call) \
    do { \
        if (rank == 0) { \
            puts(#call); \
            fflush(stdout); \
        } \
        call; \
        MPI_Barrier(WORLD); \
    } while (0)

enum { GUARD_BYTES = 64, UNTOUCHED = 0xa5 };

static int rank, ranks, next, previous;

static inline void start(int *argc, char ***argv)
{
    MPI_Init(argc, argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks >= 2);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}

static inline int finish(void)
{
    MPI_Finalize();
    if (rank == 0)
        puts("all checks passed");
    return 0;
}

/* Differs by offset and by seed, so that a moved, repeated or foreign block shows. */
static inline uint8_t pattern(size_t offset, int seed)
{
    uint64_t mixed = (offset + ((uint64_t)seed << 32)) * 0x9e3779b97f4a7c15u;
    return (uint8_t)(mixed >> 56 ^ mixed >> 29);
}

/* An empty buffer with a guard behind it. */
static inline uint8_t *blank(size_t size)
{
    uint8_t *buffer = malloc(size + GUARD_BYTES);
    CHECK(buffer);
    return memset(buffer, UNTOUCHED, size + GUARD_BYTES);
}

static inline uint8_t *fill(uint8_t *buffer, size_t size, int seed)
{
    for (size_t i = 0; i < size; i++)
        buffer[i] = pattern(i, seed);
    return buffer;
}

static inline uint8_t *filled(size_t size, int seed)
{
    return fill(blank(size), size, seed);
}

static inline int holds(const uint8_t *buffer, size_t size, int seed)
{
    for (size_t i = 0; i < size; i++) {
        if (buffer[i] != pattern(i, seed)) {
            fprintf(stderr, "rank %d: byte %zu of %zu is wrong\n", rank, i, size);
            return 0;
        }
    }
    return 1;
}

static inline int guard_is_intact(const uint8_t *buffer, size_t size)
{
    for (size_t i = 0; i < GUARD_BYTES; i++)
        if (buffer[size + i] != UNTOUCHED)
            return 0;
    return 1;
}

/* Checks a buffer from `blank` and frees it. */
#define CONSUME(buffer, size, seed) \
    do { \
        CHECK(holds(buffer, size, seed)); \
        CHECK(guard_is_intact(buffer, size)); \
        free(buffer); \
    } while (0)

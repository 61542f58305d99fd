/* What the harness's files share with each other but not with tests. */
#pragma once

#define IN_HARNESS
#include "harness.h"

#include <stdatomic.h>
#include <stdio.h>

/* Mapped by the runner and by every rank of one test. */
struct board {
	struct {
		_Atomic int32_t pid, windows_pid;
		_Atomic uint64_t meetings; /* UINT64_MAX once the rank is gone. */
		_Atomic(const char *) place;
		atomic_bool killed;
	} rank[MAX_RANKS];
	char test[256];
	enum fi_ep_type endpoint_type;
	uint8_t mail[KIB];
	_Alignas(4096) uint8_t common[COMMON_MEMORY_SIZE];
};

extern struct board *board;

void release_all(void);
void close_all(void);
/* The owned objects of one class, in turn. Start with *cursor at 0; NULL ends it. */
struct fid *next_owned(size_t class, size_t *cursor);
void expect_empty(struct fid_cq *cq);
_Noreturn void run_rank(void);

/* Processes (processes.c, or windows/processes.c) */

/* Tells a process that was not forked its rank, and where the board is. */
#define RANK_VARIABLE "CONFORMANCE_RANK"

struct ending {
	int rank; /* Negative if none has ended. */
	bool is_expected;
	const char *cause; /* Of a crash. */
};

void prepare_runner(void);
bool is_all_linux(void);
/* Makes an empty board, and returns the log. */
FILE *begin_test(void);
void end_test(void);
/* Starts a process that calls run_rank() as `rank`. */
void start_rank(FILE *log);
/* Waits a moment for a rank to end. */
struct ending next_ending(void);
const char *place_of(int other);
void discard_rank(int other);
_Noreturn void end_rank(void);

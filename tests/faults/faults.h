/*
 * What the fault tests add to the conformance suite's harness. They run on Linux only.
 *
 * The tests beside this file run on every transport, and those in a folder on that one alone.
 */
#pragma once

#include "../conformance/harness/harness.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

/* The longest that a peer's death may take to show. */
enum { DEATH_MS = 5000 };

/* Whether RDMA carries the traffic, and so an emulator runs the test. */
bool is_on_rdma(void);

/* The same sequence on every run, for each thread. */
uint64_t random_below(uint64_t limit);
void seed_random(uint64_t seed);

/* Drives progress, but leaves most of the time to others. */
void idle_for(uint64_t ms);
uint64_t cpu_ms(void);
/* A line of /proc/self/status, such as "VmRSS", in bytes. */
size_t memory_in_use(const char *kind);
int open_descriptors(void);
/* How many lines of what the ranks have written to stderr contain `text`. */
int lines_logged(const char *text);

/* Runs `body` in a child of a rank that has no endpoint. The child exits when it returns. */
pid_t spawn(void (*body)(void));
void expect_clean_exit(pid_t child);

/* Another endpoint on e's queues and address vector, which the caller closes. */
struct fid_ep *open_sibling(struct endpoint *e);
/* Sends to e->peer, and returns the error from the call or from its completion. */
int send_error(struct endpoint *e, size_t len, uint64_t tag);
/* Posts a receive that only e->peer can satisfy. Returns its context. */
void *await_peer(struct endpoint *e, uint64_t tag);
/* Messages both ways, a write and a read, in every typical size. Both ranks call it. */
void exercise(struct endpoint *e);

/* Resets each of this process's TCP connections. Returns how many there were. */
int reset_connections(void);

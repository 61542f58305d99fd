/* Preloaded into MPICH's multisend4, whose threads wait for each other by spinning on a mutex.
 * With fewer cores than threads, that takes minutes on any transport unless they yield. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>

int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    static _Thread_local int (*unlock)(pthread_mutex_t *);
    static _Thread_local unsigned calls;

    if (!unlock)
        unlock = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
    int result = unlock(mutex);
    if (++calls % 64 == 0)
        sched_yield();
    return result;
}

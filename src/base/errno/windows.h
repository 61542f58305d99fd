/* The errno values behind libfabric's FI_E* numbers on Windows. */
#pragma once

/* The C runtime's. The conformance suite includes both, so a difference fails its build. */
#define EPERM 1
#define ENOENT 2
#define EINTR 4
#define EIO 5
#define E2BIG 7
#define EBADF 9
#define EAGAIN 11
#define ENOMEM 12
#define EACCES 13
#define EFAULT 14
#define EBUSY 16
#define ENODEV 19
#define EINVAL 22
#define EMFILE 24
#define ENOSPC 28
#define ENOSYS 40
#define EADDRINUSE 100
#define EADDRNOTAVAIL 101
#define EALREADY 103
#define ECANCELED 105
#define ECONNABORTED 106
#define ECONNREFUSED 107
#define ECONNRESET 108
#define EHOSTUNREACH 110
#define EINPROGRESS 112
#define EISCONN 113
#define EMSGSIZE 115
#define ENETDOWN 116
#define ENETUNREACH 118
#define ENOBUFS 119
#define ENODATA 120
#define ENOMSG 122
#define ENOPROTOOPT 123
#define ENOTCONN 126
#define EOPNOTSUPP 130
#define EOVERFLOW 132
#define ETIMEDOUT 138
#define EWOULDBLOCK 140

/* Those that libfabric's Windows port adds. */
#define ESHUTDOWN 241
#define EHOSTDOWN 243
#define EREMOTEIO 247

/* That port has no number for this one, so it gets the next that is free. */
#define EKEYREJECTED 248

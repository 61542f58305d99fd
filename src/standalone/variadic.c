/* Stable Rust cannot define variadic functions. These two format their text and pass it on. */
#include <stdarg.h>
#include <stdio.h>

void weft_log(const void *provider, int level, int subsystem, const char *function, int line,
	      const char *text);
int weft_define_parameter(const void *provider, const char *name, int type, const char *help);

#define FORMAT(text, format)                                                                       \
	char text[1024];                                                                           \
	va_list arguments;                                                                         \
	va_start(arguments, format);                                                               \
	vsnprintf(text, sizeof(text), format ? format : "", arguments);                            \
	va_end(arguments)

__declspec(dllexport) void fi_log(const void *provider, int level, int subsystem,
				  const char *function, int line, const char *format, ...)
{
	FORMAT(text, format);
	weft_log(provider, level, subsystem, function, line, text);
}

__declspec(dllexport) int fi_param_define(const void *provider, const char *name, int type,
					  const char *format, ...)
{
	FORMAT(help, format);
	return weft_define_parameter(provider, name, type, help);
}

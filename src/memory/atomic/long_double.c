/* Rust has no long double. These work in place, which leaves the type's padding bytes as they were. */

_Static_assert(sizeof(long double) == 16, "LongDouble in long_double.rs has 16 bytes");

void weft_long_double_set(long double *to, double from) { *to = from; }
void weft_long_double_add(long double *to, const long double *other) { *to += *other; }
void weft_long_double_subtract(long double *to, const long double *other) { *to -= *other; }
void weft_long_double_multiply(long double *to, const long double *other) { *to *= *other; }

/* -1, 0 or 1 as a is below, equal to or above b, and 2 if they are unordered. */
int weft_long_double_compare(const long double *a, const long double *b)
{
	return *a < *b ? -1 : *a == *b ? 0 : *a > *b ? 1 : 2;
}

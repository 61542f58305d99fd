/* Runs each test in processes of its own, under a watchdog, and reports. */
#include "internal.h"

#include <err.h>
#include <getopt.h>

static const char usage[] =
	"usage: conformance [OPTION]... [FILTER]\n"
	"Runs the tests whose names contain FILTER.\n"
	"  --provider NAME   the provider to test (weft)\n"
	"  --address IP      where listeners and sockaddr names are bound (127.0.0.1)\n"
	"  --transport NAME  require that weft's statistics show this transport and no other\n"
	"  --no-pull         require that they show no copy straight from a peer's memory\n"
	"  --patience N      multiply each watchdog by N\n"
	"  --full            include the slow and large tests\n"
	"  --verbose         show the output of tests that pass\n";

int rank, ranks;
enum fi_ep_type endpoint_type;
const char *provider_name = "weft", *local_address = "127.0.0.1";

static const struct {
	int bit;
	enum fi_ep_type type;
	const char *name;
} kinds[] = {{RDM, FI_EP_RDM, "rdm"}, {MSG, FI_EP_MSG, "msg"}, {DGRAM, FI_EP_DGRAM, "dgram"}};

static struct test *tests;
static size_t test_count;
static const char *transport, *filter = "";
static int no_pull, full, verbose, patience = 1;

void add_test(struct test test)
{
	tests = realloc(tests, (test_count + 1) * sizeof(test));
	if (!tests)
		err(2, "realloc");
	tests[test_count++] = test;
}

static void identify(const struct test *test, char id[sizeof(board->test)])
{
	snprintf(id, sizeof(board->test), "%s:%s", test->file, test->name);
}

void run_rank(void)
{
	const struct test *test = tests;

	for (char id[sizeof(board->test)]; identify(test, id), strcmp(id, board->test);)
		CHECK(++test < tests + test_count);
	ranks = test->ranks ?: 2;
	endpoint_type = board->endpoint_type;
	common_memory = board->common;

	test->body();
	mark("the end of the test");
	meet();
	struct fid *cq;
	for (size_t cursor = 0; (cq = next_owned(FI_CLASS_CQ, &cursor));)
		expect_empty((struct fid_cq *)cq);
	meet();
	mark("closing");
	close_all();
	release_all();
	end_rank();
}

/* Collects the ranks, and ends them all at the first failure or at the deadline. */
static bool watch(uint64_t deadline_ms, FILE *log)
{
	bool passed = true, ended[MAX_RANKS] = {0};

	for (int living = ranks; living && passed;) {
		struct ending ending = next_ending();

		if (ending.rank >= 0) {
			ended[ending.rank] = true;
			living--;
			passed = ending.is_expected;
			if (passed)
				board->rank[ending.rank].meetings = UINT64_MAX;
			else if (ending.cause)
				fprintf(log, "rank %d at %s: %s\n", ending.rank,
					place_of(ending.rank), ending.cause);
		} else if (now_ms() > deadline_ms) {
			fprintf(log, "the watchdog ended the test\n");
			passed = false;
		}
	}
	for (int r = 0; r < ranks; r++) {
		if (ended[r])
			continue;
		fprintf(log, "rank %d was at %s\n", r, place_of(r));
		discard_rank(r);
	}
	return passed;
}

/* Judges the FI_WEFT_STATS lines in the log. Returns what is wrong, or NULL. */
static const char *traffic_fault(FILE *log)
{
	char line[1024], name[16];
	unsigned long long tx_ops, rx_ops, ops = 0;

	rewind(log);
	while (fgets(line, sizeof(line), log)) {
		if (sscanf(line, "weft: transport=%15s tx_ops=%llu tx_bytes=%*u rx_ops=%llu", name,
			   &tx_ops, &rx_ops) != 3)
			continue;
		if (strcmp(name, transport))
			return "another transport carried traffic";
		if (no_pull && !strstr(line, " pulled_bytes=0 "))
			return "bytes were copied straight from a peer";
		ops += tx_ops + rx_ops;
	}
	return ops ? NULL : "the statistics show no traffic";
}

static bool run(const struct test *test, const char *name)
{
	FILE *log = begin_test();
	uint64_t start = now_ms();

	setvbuf(log, NULL, _IONBF, 0);
	identify(test, board->test);
	board->endpoint_type = endpoint_type;
	ranks = test->ranks ?: 2;
	for (rank = 0; rank < ranks; rank++) {
		mark("the start");
		start_rank(log);
	}

	bool passed = watch(start + 1000 * (test->seconds ?: 20) * patience, log);
	if (passed && transport && ranks > 1 && !test->no_traffic) {
		const char *fault = traffic_fault(log);
		if (fault)
			fprintf(log, "expected %s, but %s\n", transport, fault);
		passed = !fault;
	}

	printf("%s %s (%d ms)\n", passed ? "ok  " : "FAIL", name, (int)(now_ms() - start));
	char line[1024];
	for (rewind(log); (!passed || verbose) && fgets(line, sizeof(line), log);)
		printf("     | %s", line);
	fflush(stdout);
	fclose(log);
	end_test();
	return passed;
}

static void parse_arguments(int argc, char **argv)
{
	const struct option options[] = {
		{"provider", required_argument, NULL, 'p'},
		{"address", required_argument, NULL, 'a'},
		{"transport", required_argument, NULL, 't'},
		{"patience", required_argument, NULL, 'w'},
		{"no-pull", no_argument, &no_pull, 1},
		{"full", no_argument, &full, 1},
		{"verbose", no_argument, &verbose, 1},
		{0},
	};

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == 'p')
			provider_name = optarg;
		else if (option == 'a')
			local_address = optarg;
		else if (option == 't')
			transport = optarg;
		else if (option == 'w')
			patience = atoi(optarg);
		else if (option)
			errx(2, "%s", usage);
	}
	if (argc > optind + 1 || patience < 1)
		errx(2, "%s", usage);
	if (argc > optind)
		filter = argv[optind];
}

int main(int argc, char **argv)
{
	int passed = 0, failed = 0;

	parse_arguments(argc, argv);
	setenv("FI_PROVIDER", provider_name, true);
	if (transport)
		setenv("FI_WEFT_STATS", "1", true);
	prepare_runner();

	for (struct test *test = tests; test < tests + test_count; test++) {
		const char *topic = strrchr(test->file, '/') + 1;
		EACH(kind, kinds) {
			char name[256];
			snprintf(name, sizeof(name), "%s/%.*s/%s", kind->name,
				 (int)strcspn(topic, "."), topic, test->name);
			if (!(test->types & kind->bit) || (test->full_only && !full) ||
			    (test->needs_linux && !is_all_linux()) || !strstr(name, filter))
				continue;
			endpoint_type = kind->type;
			++*(run(test, name) ? &passed : &failed);
		}
	}
	if (!passed && !failed)
		errx(2, "no test's name contains \"%s\"", filter);
	printf("%d passed, %d failed\n", passed, failed);
	return failed > 0;
}

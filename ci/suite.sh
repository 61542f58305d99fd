# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # The variables are shared with the scripts.
# Builds and runs C tests on the harness in tests/conformance.

wrapper=() # Goes before a suite's program.

use_valgrind() {
    need_packages valgrind
    wrapper=(valgrind --quiet --error-exitcode=1 --exit-on-first-error=yes --fair-sched=yes
        --suppressions=ci/valgrind.supp)
    options+=(--patience 20)
}

# build_suite PROGRAM SOURCE...
build_suite() {
    cc -std=gnu11 -O1 -g -pthread -D_GNU_SOURCE -Wall -Wextra -Werror -Wno-missing-field-initializers \
        "${@:2}" tests/conformance/harness/*.c -lfabric -o "$1"
}

# run_suites at-once|in-turn TRANSPORT...: calls the script's run_suite for each, and prints the score.
run_suites() {
    local transport passes failures passed=0 failed=0
    for transport in "${@:2}"; do
        { run_suite "$transport" 2>&1 && touch "$scratch/$transport.finished"; } |
            sed -u "s/^/$transport: /" | tee "$scratch/$transport.output" &
        [[ $1 == at-once ]] || wait
    done
    wait
    for transport in "${@:2}"; do
        passes=$(grep -c "^$transport: ok " "$scratch/$transport.output") || true
        failures=$(grep -c "^$transport: FAIL " "$scratch/$transport.output") || true
        # A suite that did not start, or was cut short, has not passed.
        [[ $failures -gt 0 || ($passes -gt 0 && -e $scratch/$transport.finished) ]] || failures=1
        passed=$((passed + passes)) failed=$((failed + failures))
    done
    echo "$passed passed, $failed failed"
    ((failed == 0))
}

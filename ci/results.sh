# shellcheck shell=bash
# Runs named cases, keeps their logs under target/ci, and reads weft's traffic counters.

filter='' # Only the cases whose name matches this regular expression run.
piece=''  # No case starts after this many seconds; the same command then carries on from there.

# begin_run ARGUMENT...: takes the script's arguments, which identify a run that is done in pieces.
begin_run() {
    [[ $piece =~ ^[0-9]*$ ]] || die "'$piece' is not a number of seconds"
    logs=$PWD/target/ci/${0##*/}
    journal=$logs/journal-$(cksum <<<"$*" | cut -d' ' -f1)
    began=$EPOCHSECONDS
    mkdir -p "$logs"
    [[ $piece ]] || rm -f "$journal"
    touch "$journal"
    rm -f "$journal.unfinished"
}

# check NAME COMMAND...: the case passes if the command succeeds. Its output goes to the file $log.
# A command that sets $verdict to `skip` leaves the case out of the score.
check() {
    local name=$1 start=$SECONDS verdict=pass log
    [[ $name =~ $filter && ! -e $journal.unfinished ]] || return 0
    if [[ $piece ]]; then
        ! grep -qxF -e{pass,FAIL,skip}" $name" "$journal" || return 0
        ((EPOCHSECONDS - began < piece)) || { touch "$journal.unfinished" && return; }
    fi
    log=${name//[^[:alnum:].=-]/_}
    ((${#log} < 200)) || log=${log:0:180}-$(cksum <<<"$name" | cut -d' ' -f1)
    log=$logs/$log.log
    : >"$log"
    "${@:2}" </dev/null &>>"$log" || verdict=FAIL
    echo "$verdict $name" >>"$journal"
    echo "$verdict $name ($((SECONDS - start)) s)"
    [[ $verdict != FAIL ]] || { tail -n 12 "$log" | cut -c1-200 && echo "log: $log"; } | sed 's/^/    /'
}

# Prints the score. The status is 0 only if some case ran and none failed, and 75 if more remain.
end_run() {
    local passed failed
    passed=$(grep -c ^pass "$journal") || true
    failed=$(grep -c ^FAIL "$journal") || true
    if [[ -e $journal.unfinished ]]; then
        echo "Unfinished ($passed passed and $failed failed so far): repeat the command to go on."
        exit 75
    fi
    grep -v ^pass "$journal" | sort -r || true
    rm "$journal"
    ((passed + failed)) || die "no case that matches '$filter' ran"
    echo "$passed passed, $failed failed"
    ((failed == 0))
}

# carriers COUNTER FILE...: prints the transports, sorted and joined by commas, on which weft's
# FI_WEFT_STATS lines show that counter above zero. COUNTER is a regular expression.
# An endpoint's messages to itself need no transport, so they are left out.
carriers() {
    sed -nE "/weft: transport=self /d; s/.*weft: transport=([a-z]+)( .*)? ($1)=[1-9].*/\1/p" "${@:2}" | sort -u | paste -sd,
}

# expect_carriers TRANSPORTS [COUNTER]: those transports and no other carried this case's traffic.
expect_carriers() {
    local counter=${2:-[a-z_]*_ops} found
    found=$(carriers "$counter" "$log")
    [[ $found == "$1" ]] && return
    echo "weft counted $counter on '$found', not on '$1'"
    return 1
}

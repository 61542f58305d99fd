# Turns samples into rows of ci/bench's Markdown table.
#
# Input: lines of "CONTENDER<tab>CASE BYTES VALUE". The contender $ours is compared with the best
# of the others, as the median of the ratios of their first runs, second runs and so on.
# The value "-" stands for a run that gave no result. Each positional argument is
# "REGEX TARGET"; the first that matches the whole of "CASE BYTES" sets a row's target, and
# "mean TARGET" asks for a row with the geometric mean of the ratios.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
def digits: if . <= 0 then 0 else pow(10; [2 - (log10 | floor), 0] | max) as $scale | . * $scale | round / $scale end;
def scaled(units): . as $value | first(units[] | select($value >= .[0])) // units[-1] | "\($value / .[0] | digits) \(.[1])";
def amount:
    if . == null then "no result"
    elif $unit == "B" then "\(round) B"
    else scaled([[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]]) end;
def size:
    if . > 0 and . % 1048576 == 0 then "\(. / 1048576) MiB"
    elif . > 0 and . % 1024 == 0 then "\(. / 1024) KiB"
    else "\(.) B" end;
def pad($width): tostring | . + " " * ([$width - length, 0] | max);
def target($key): first($ARGS.positional[] | capture("^(?<regex>.*) (?<limit>[^ ]+)$")
    | select(. as $rule | $key | test("^(\($rule.regex))$")) | .limit | tonumber) // null;
def row:
    (if .ratio == null or .target == null then "-" elif .ratio <= .target then "met" else "MISSED" end) as $verdict
    | [($section | pad(13)), (.case | pad(38)), (.ours | pad(9)), (.theirs | pad(9)), (.peer | pad(14)),
        (.ratio | if . then digits else "-" end | pad(6)), (.target // "-" | pad(6)), ($verdict | pad(7))]
    | "| \(join(" | ")) |";

[inputs | split("\t") | (.[1] | split(" ")) as [$case, $bytes, $value]
    | {contender: .[0], $case, bytes: ($bytes | tonumber), value: ($value | tonumber? // null)}]
| group_by([.case, .bytes])
| map(
    (group_by(.contender)
        | map({name: .[0].contender, runs: map(.value)} | select(.runs | all) | .value = (.runs | median)))
        as $measured
    | ($measured | map(select(.name == $ours))[0]) as $our
    | ($measured | map(select(.name != $ours)) | min_by(.value)) as $best
    | .[0]
    | {
        case: "\(.case), \(.bytes | size)",
        ours: ($our.value | amount),
        theirs: ($best.value | amount),
        peer: ($best.name // "-"),
        ratio: (if $our and $best then [$our.runs, $best.runs] | transpose | map(select(all) | .[0] / .[1]) | median else null end),
        target: target("\(.case) \(.bytes)")
    })
| .[], (map(.ratio) as $ratios | $ARGS.positional[] | capture("^mean (?<limit>.*)").limit | tonumber | {
    case: "geometric mean", ours: "", theirs: "", peer: "", target: .,
    ratio: ($ratios | if length > 0 and all then map(log) | add / length | exp else null end)
})
| row

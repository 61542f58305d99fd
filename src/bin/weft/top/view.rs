//! Two samples as a table: one row for each transport of each endpoint.

use comfy_table::{CellAlignment, Table, presets::NOTHING};

use super::sample::{Endpoint, Process, Sample};
use crate::record::Record;

const NAMES: [&str; 4] = ["PID", "COMMAND", "TYPE", "VIA"];
/// Each heading, and the count whose rate stands under it.
const RATES: [(&str, &str); 5] = [
    ("TX B/s", "tx_bytes"),
    ("TX op/s", "tx_ops"),
    ("RX B/s", "rx_bytes"),
    ("RX op/s", "rx_ops"),
    ("STALL/s", "credit_stalls"),
];
const LEVELS: [(&str, &str); 4] =
    [("PEERS", "peers"), ("UNEXP", "unexpected"), ("ERRORS", "errors"), ("DROPS", "dropped")];

pub fn render(before: &Sample, now: &Sample) -> String {
    let seconds = (now.taken - before.taken).as_secs_f64();
    let mut table = Table::new();
    let counts = RATES.iter().chain(&LEVELS).map(|(heading, _)| *heading);
    table.load_preset(NOTHING).set_header(NAMES.into_iter().chain(counts).chain(["TENANT"]));
    let mut notes = String::new();
    for process in &now.processes {
        let Some(endpoints) = &process.endpoints else {
            notes +=
                &format!("\n{} {} does not answer; is it stopped?", pid(process), process.command);
            continue;
        };
        for endpoint in endpoints {
            table.add_rows(rows(process, endpoint, before.find(process, endpoint), seconds));
        }
    }
    if table.is_empty() {
        return format!("This user has no weft endpoint to show on this host.{notes}");
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if (NAMES.len()..NAMES.len() + RATES.len() + LEVELS.len()).contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + &notes
}

fn rows(
    process: &Process,
    endpoint: &Endpoint,
    earlier: Option<&Endpoint>,
    seconds: f64,
) -> Vec<Vec<String>> {
    let Endpoint { state, transports } = endpoint;
    let idle = [Record::default()];
    let transports = if transports.is_empty() { &idle[..] } else { transports };
    let row = |traffic: &Record| {
        let via = traffic.about("transport");
        let rate = |(_, key)| {
            let Some(Endpoint { transports, .. }) = earlier else { return "-".to_owned() };
            let then = transports.iter().find(|then| then.about("transport") == via);
            let gain = traffic.count(key).saturating_sub(then.map_or(0, |then| then.count(key)));
            short(gain as f64 / seconds)
        };
        let kind = state.text("type").unwrap_or("-");
        let names = [&pid(process), &process.command, kind, via.unwrap_or("-")].map(String::from);
        names.into_iter().chain(RATES.map(rate)).collect::<Vec<_>>()
    };
    let mut rows: Vec<_> = transports.iter().map(row).collect();
    let level = |key| transports.iter().chain([state]).map(|own| own.count(key) as f64).sum();
    rows[0].extend(LEVELS.map(|(_, key)| short(level(key))));
    rows[0].push(tenant(state).unwrap_or_default());
    rows
}

fn pid(process: &Process) -> String {
    if process.pid == 0 { "?".to_owned() } else { process.pid.to_string() }
}

fn tenant(state: &Record) -> Option<String> {
    Some(format!("{} {}% {}", state.text("tenant")?, state.text("share")?, state.text("policy")?))
}

/// Three digits and a decimal prefix.
fn short(mut number: f64) -> String {
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while number >= 999.5
        && let Some(next) = prefixes.next()
    {
        (number, prefix) = (number / 1000.0, next);
    }
    let decimals = match number {
        _ if prefix.is_empty() => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{number:.decimals$}{prefix}")
}

/// Cuts `text` down to a screen, leaving a line for the cursor.
pub fn fit(text: &str, rows: usize, columns: usize) -> String {
    let mut lines: Vec<_> = text.lines().map(|line| line.chars().take(columns).collect()).collect();
    if lines.len() >= rows {
        let shown = rows.saturating_sub(2);
        let rest = format!("and {} more; `weft top -n 1 | less` shows all", lines.len() - shown);
        lines.splice(shown.., [rest]);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use proptest::prelude::*;
    use weft_fi::os::monitor::Answer;

    use super::*;

    fn view(before: &str, now: &str) -> Vec<String> {
        let start = Instant::now();
        let [before, now] = [(0, before), (2, now)].map(|(seconds, text)| {
            let answer = Answer { socket: String::new(), pid: 0, text: Some(text.to_owned()) };
            Sample { taken: start + Duration::from_secs(seconds), processes: vec![answer.into()] }
        });
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        render(&before, &now).lines().skip(1).map(words).collect()
    }

    #[test]
    fn rates_are_gains_over_the_interval() {
        let before = "weft: endpoint=1\nweft: transport=shm tx_ops=10 tx_bytes=1000\n";
        let now = "weft: endpoint=1 type=rdm peers=3 unexpected=7 errors=1 \
            tenant=a share=25 policy=fixed\n\
            weft: transport=shm tx_ops=30 tx_bytes=2471000 credit_stalls=8\n\
            weft: transport=tcp rx_ops=4 rx_bytes=1999 dropped=2\n\
            weft: endpoint=2 type=msg\n\
            weft: transport=tcp rx_ops=";
        let expected = [
            "? rdm shm 1.24M 10 0 0 4 3 7 1 2 a 25% fixed",
            "? rdm tcp 0 0 1.00k 2 0",
            "? msg - - - - - - 0 0 0 0",
        ];
        assert_eq!(view(before, now), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn any_answer_fits_any_screen(
            text in "(weft: (endpoint|transport|x)=.{0,3}( (tx_ops|peers)=[0-9]{0,21})?\n){0,8}",
            rows in 2..9_usize,
            columns in 50..90_usize,
        ) {
            let screen = fit(&view(&text, &text).join("\n"), rows, columns);
            prop_assert!(screen.lines().count() < rows);
            prop_assert!(screen.lines().all(|line| line.chars().count() <= columns));
        }
    }
}

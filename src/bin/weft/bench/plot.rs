//! The results as an SVG: for each case, time against size on logarithmic axes.

use anyhow::Result;
use plotters::{coord::Shift, prelude::*};

use super::report::{Report, Row, size_text, time_text};

const PANEL: (u32, u32) = (560, 380);
/// From the Okabe-Ito palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(0, 0, 0),
];

pub fn svg(report: &Report) -> Result<String> {
    let cases: Vec<_> = report.rows.chunk_by(|a, b| a.case == b.case).collect();
    let columns = cases.len().min(2);
    let rows = cases.len().div_ceil(columns);
    let mut text = String::new();
    {
        let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32);
        let page = SVGBackend::with_string(&mut text, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, rows) in page.split_evenly((rows, columns)).iter().zip(cases) {
            panel(area, rows, &report.providers)?;
        }
        page.present()?;
    }
    Ok(text)
}

fn panel(area: &DrawingArea<SVGBackend, Shift>, rows: &[Row], providers: &[String]) -> Result<()> {
    // The axis holds exponents of two, and an empty message stands at -1.
    let exponent = |row: &Row| (row.size as f64).max(0.5).log2();
    let exponents = rows.iter().map(exponent);
    let times = rows.iter().flat_map(|row| &row.results).filter_map(|cell| cell.median_ns);
    let (Some((left, right)), Some((low, high))) = (extremes(exponents), extremes(times)) else {
        return Ok(());
    };
    let mut chart = ChartBuilder::on(area)
        .caption(&rows[0].case, ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(70)
        .build_cartesian_2d(left - 0.5..right + 0.5, (low / 2.0..high * 2.0).log_scale())?;
    let size_label = |&exponent: &f64| {
        if exponent.fract() == 0.0 { size_text(exponent.exp2() as usize) } else { String::new() }
    };
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 14))
        .x_desc("message size")
        .y_desc("time (lower is better)")
        .x_label_formatter(&size_label)
        .y_label_formatter(&|&time| time_text(time))
        .draw()?;
    for ((index, provider), colour) in providers.iter().enumerate().zip(COLOURS.iter().cycle()) {
        let point = |row| Some((exponent(row), row.results[index].median_ns?));
        let mut points: Vec<_> = rows.iter().filter_map(point).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style).point_size(2))?
            .label(provider)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 14)).draw()?)
}

fn extremes(values: impl Iterator<Item = f64> + Clone) -> Option<(f64, f64)> {
    values.clone().reduce(f64::min).zip(values.reduce(f64::max))
}

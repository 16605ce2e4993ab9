//! The plot in `docs/adaptive.md`: limit, capacity and latency while capacity halves and comes back.

use throttlex::Algorithm;

use crate::simulation::{Control, Load, Scenario, Second, Setup, Stage};

const SECONDS: usize = 180;
const LEFT: f64 = 64.0;
const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 160.0;

const ADAPTIVE: &str = r##"stroke="#0b5cad" stroke-width="2""##;
const AIMD: &str = r##"stroke="#e69f00" stroke-width="1""##;
const REFERENCE: &str = r##"stroke="#222" stroke-width="1.2" stroke-dasharray="5 4""##;

struct Panel {
    title: &'static str,
    top: f64,
    most: u32,
    grid: usize,
}

pub fn svg() -> String {
    let setup = Setup::new(Algorithm::Sliding, 500);
    let stage = |seconds, capacity| Stage { seconds, demand: 1_500.0, capacity };
    let stages = vec![stage(60, 500.0), stage(40, 250.0), stage(SECONDS - 100, 500.0)];
    let load = Load { stages, ..setup.load(Scenario::Steady) };
    let [adaptive, aimd] =
        [Control::Adaptive, Control::Aimd].map(|control| Setup { control, ..setup }.run(&load));

    let counts = |run: &[Second]| run.iter().flat_map(|second| second.counts.clone()).step_by(2).collect();
    let latency = |run: &[Second]| run.iter().map(|second| second.mean_latency() as f64 / 1e3).collect();
    let limits = Panel { title: "Limit and capacity, calls a second", top: 56.0, most: 1_000, grid: 250 };
    let latencies = Panel { title: "Mean latency and target, ms", top: 276.0, most: 1_500, grid: 500 };
    let key = [(ADAPTIVE, "ThrottleX"), (AIMD, "plain AIMD"), (REFERENCE, "capacity, target")];
    let key = key.iter().zip([400, 520, 640]).map(|((style, name), x)| {
        format!(r#"<path d="M{x} 20h24" {style}/><text x="{}" y="24">{name}</text>"#, x + 30)
    });
    [
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 810 472" font-family="sans-serif" font-size="13">"#.into(),
        "<title>An adaptive limit follows a capacity that halves and comes back</title>".into(),
        r#"<rect width="810" height="472" fill="white"/>"#.into(),
        key.collect(),
        limits.axes(),
        limits.line(counts(&aimd), AIMD),
        limits.line(counts(&adaptive), ADAPTIVE),
        limits.line(adaptive.iter().map(|second| second.capacity).collect(), REFERENCE),
        latencies.axes(),
        latencies.line(latency(&aimd), AIMD),
        latencies.line(latency(&adaptive), ADAPTIVE),
        latencies.line(vec![setup.profile.target as f64 / 1e3; 2], REFERENCE),
        "</svg>\n".into(),
    ]
    .join("\n")
}

impl Panel {
    fn axes(&self) -> String {
        let levels = (0..=self.most).step_by(self.grid).map(|level| {
            let (x, y) = (LEFT - 8.0, self.y(level.into()));
            let line = format!(r##"<path d="M{LEFT} {y:.1}h{WIDTH}" stroke="#ddd"/>"##);
            format!(r#"{line}<text x="{x}" y="{:.1}" text-anchor="end">{level}</text>"#, y + 4.0)
        });
        let times = (0..=SECONDS).step_by(20).map(|second| {
            let (x, y) = (LEFT + WIDTH * second as f64 / SECONDS as f64, self.y(0.0) + 18.0);
            format!(r#"<text x="{x}" y="{y}" text-anchor="middle">{second} s</text>"#)
        });
        let title =
            format!(r#"<text x="{LEFT}" y="{}" font-weight="bold">{}</text>"#, self.top - 12.0, self.title);
        levels.chain(times).chain([title]).collect()
    }

    /// The values lie evenly over the whole time.
    fn line(&self, values: Vec<f64>, style: &str) -> String {
        let step = WIDTH / (values.len() - 1) as f64;
        let point = |(index, value): (usize, &f64)| {
            format!("{:.1},{:.1}", LEFT + step * index as f64, self.y(*value))
        };
        let points: Vec<String> = values.iter().enumerate().map(point).collect();
        format!(r#"<polyline fill="none" {style} points="{}"/>"#, points.join(" "))
    }

    fn y(&self, value: f64) -> f64 {
        self.top + HEIGHT * (1.0 - (value / f64::from(self.most)).min(1.0))
    }
}

//! Progress bars. They show only on a terminal, and leave nothing behind.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// For the bytes of a file, or of a pipe, whose `size` is not known.
pub fn reading(size: Option<u64>) -> ProgressBar {
    match size {
        Some(size) => {
            styled(ProgressBar::new(size), "reading   {wide_bar} {bytes} of {total_bytes}, {eta} left")
        }
        None => styled(ProgressBar::no_length(), "reading   {spinner} {bytes}"),
    }
}

pub fn replaying(requests: u64) -> ProgressBar {
    styled(ProgressBar::new(requests), "replaying {wide_bar} {human_pos} of {human_len}, {eta} left")
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

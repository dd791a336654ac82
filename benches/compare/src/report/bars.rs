//! Horizontal bars from zero, each with its name and its value.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::canvas::{self, FAINT, GRID, INK, TOP, WIDTH};
use crate::results::Spread;

const PITCH: i32 = 23;

pub struct Bar {
    /// The heading of the bars that belong together, or empty.
    pub group: String,
    pub name: String,
    pub value: Spread,
    pub label: String,
    pub colour: RGBColor,
}

/// `mark` is a value to draw a line at, with its caption.
pub fn draw(titles: [&str; 2], bars: &[Bar], mark: Option<(f64, &str)>) -> Result<String> {
    let room = |text: fn(&Bar) -> &String| {
        30 + 7 * bars.iter().map(|it| text(it).chars().count()).max().unwrap_or(0) as i32
    };
    let (left, right) =
        (room(|it| &it.group) + room(|it| &it.name) - 20, WIDTH - room(|it| &it.label));
    let ends = bars.iter().map(|it| it.value.high).chain(mark.map(|it| it.0));
    let most = ends.fold(f64::MIN_POSITIVE, f64::max);
    let x = |value: f64| left + (value / most * f64::from(right - left)) as i32;
    let bottom = TOP + PITCH * bars.len() as i32;

    canvas::page(bottom + if mark.is_some() { 36 } else { 16 }, titles, |canvas| {
        let mut group = "";
        for (bar, y) in bars.iter().zip((TOP + PITCH / 2..).step_by(PITCH as usize)) {
            if bar.group != group {
                group = &bar.group;
                canvas.line(&[(20, y - PITCH / 2), (WIDTH - 20, y - PITCH / 2)], GRID, 1)?;
                canvas.text(group, (20, y), HPos::Left, INK)?;
            }
            let Spread { median, low, high } = bar.value;
            canvas.text(&bar.name, (left - 10, y), HPos::Right, INK)?;
            let corners = [(left, y - 8), (x(median).max(left + 1), y + 8)];
            canvas.0.draw(&Rectangle::new(corners, bar.colour.filled()))?;
            canvas.line(&[(x(low), y), (x(high), y)], INK, 1)?;
            // With a mark, the labels form a column, so that none crosses it.
            let end = if mark.is_some() { right } else { x(high) };
            canvas.text(&bar.label, (end + 8, y), HPos::Left, INK)?;
        }
        if let Some((value, caption)) = mark {
            canvas.line(&[(x(value), TOP), (x(value), bottom + 4)], FAINT, 1)?;
            canvas.text(caption, (x(value), bottom + 16), HPos::Center, FAINT)?;
        }
        Ok(())
    })
}

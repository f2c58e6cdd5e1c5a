//! The parts of the page on how far a run's answers can be trusted: its probabilities, and its worst errors.

use maud::{Markup, html};
use nhop_train::{Breakdown, Report};

use super::plots::curves;

pub fn probabilities(report: &Report, breakdown: &Breakdown) -> Markup {
    let Some(fitted) = &report.calibration else { return html! {} };
    let [calibrated, before] = breakdown.reliability.clone();
    let title = "How often test probabilities came true: calibrated (blue), before (orange), and the ideal (green)";
    html! {
        div.plots {
            (curves(title, ("probability", 0.1), &[calibrated, before, vec![[0.0, 0.0], [1.0, 1.0]]]))
            @if let Some(chosen) = &fitted.threshold {
                @let ends = [f64::min, f64::max].map(|end| breakdown.thresholds.iter().map(|point| point[1]).reduce(end));
                @let mark = Vec::from_iter(ends.into_iter().flatten().map(|score| [chosen.probability, score]));
                @let title = format!(
                    "Validation {} by the threshold for {}, and the chosen {:.3} (orange)", chosen.objective, chosen.class, chosen.probability
                );
                (curves(&title, ("probability", 0.1), &[breakdown.thresholds.clone(), mark]))
            }
        }
    }
}

pub fn worst(breakdown: &Breakdown) -> Markup {
    html! {
        div.wide { table {
            tr { @for name in ["Example", "Label", "Prediction", "Error"] { th { (name) } } }
            @for mistake in &breakdown.worst {
                tr { th { (mistake.example) } td { (mistake.label) } td { (mistake.prediction) } td { (format!("{:.4}", mistake.error)) } }
            }
        } }
    }
}

//! One thing that doctor has found.

use serde::Serialize;

/// Something that costs speed.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// A name for programs, which does not change.
    pub id: &'static str,
    /// What is wrong.
    pub title: String,
    /// What shows it.
    pub evidence: String,
    /// What others gained by curing it, on their hardware.
    pub published_gain: Option<&'static str>,
    /// What to do.
    pub cure: String,
    /// Sets the order: the published gain in percent, or where there is none, our guess at it.
    #[serde(skip)]
    pub(super) weight: u32,
}

impl Finding {
    pub(super) fn new(id: &'static str, weight: u32, title: impl Into<String>) -> Self {
        Self {
            id,
            title: title.into(),
            evidence: String::new(),
            published_gain: None,
            cure: String::new(),
            weight,
        }
    }

    pub(super) fn evidence(self, evidence: impl Into<String>) -> Self {
        Self { evidence: evidence.into(), ..self }
    }

    pub(super) fn gain(self, gain: impl Into<Option<&'static str>>) -> Self {
        Self { published_gain: gain.into(), ..self }
    }

    pub(super) fn cure(self, cure: impl Into<String>) -> Self {
        Self { cure: cure.into(), ..self }
    }
}

//! How each type of setting is written after its flag.

use nhop_models::{Activation, Aggregator, NormKind, Precision, Readout, ScoreKind};
use nhop_sampler::Fanout;
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;

use super::choices::{
    ClassWeights, LinkLoss, LrSchedule, ModelKind, OptimizerKind, Past, SamplerKind,
    TableOptimizer, TaskKind,
};
use crate::Metric;

/// What a flag takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// Nothing, or `=true` or `=false`.
    Switch,
    /// One of these words.
    Choice(Vec<&'static str>),
    /// A value, which help shows by this name or example.
    Value(&'static str),
}

pub(super) trait FromFlag: Sized {
    /// What a message about its range puts before the flag.
    const SUBJECT: &str = "";

    fn form() -> Form;

    fn parse(text: &str) -> Result<Self, String>;

    /// The numbers that its range bounds.
    fn numbers(&self) -> Vec<f64> {
        Vec::new()
    }
}

fn parsed<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn chosen<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    T::deserialize(StrDeserializer::<serde::de::value::Error>::new(text))
        .map_err(|error| error.to_string())
}

fn finite(text: &str) -> Result<f64, String> {
    parsed(text.trim())
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or("not a finite number".into())
}

macro_rules! from_flag {
    (@each [$($type:ty),+] $body:tt) => { $(impl FromFlag for $type $body)+ };
    ($($($type:ty),+ => $form:expr, $parse:expr $(, $subject:literal $numbers:expr)?;)*) => {$(
        from_flag!(@each [$($type),+] {
            fn form() -> Form { $form }
            fn parse(text: &str) -> Result<Self, String> { $parse(text) }
            $(
                const SUBJECT: &str = $subject;
                fn numbers(&self) -> Vec<f64> { $numbers(self) }
            )?
        });
    )*};
}

from_flag! {
    bool => Form::Switch, parsed;
    usize, u32, u64 => Form::Value("N"), parsed, "" |&count| vec![count as f64];
    f64 => Form::Value("X"), finite, "" |&number| vec![number];
    Option<String> => Form::Value("NAME"), |text: &str| Ok(Some(text.into()));
    Vec<Fanout> => Form::Value("10,10"), |text: &str| text.split(',').map(parsed).collect(),
        "the number of " |all: &Self| vec![all.len() as f64];
    ClassWeights => Form::Value("none|balanced|1,2,5"), class_weights,
        "one of " |all: &Self| if let Self::Given(all) = all { all.clone() } else { Vec::new() };
    Activation, Aggregator, LinkLoss, LrSchedule, Metric, ModelKind, NormKind, OptimizerKind, Past, Precision, Readout,
    SamplerKind, ScoreKind, TableOptimizer, TaskKind => Form::Choice(serde_aux::prelude::serde_introspect::<Self>().into()), chosen;
}

fn class_weights(text: &str) -> Result<ClassWeights, String> {
    chosen(text)
        .or_else(|_| text.split(',').map(finite).collect::<Result<_, _>>().map(ClassWeights::Given))
}

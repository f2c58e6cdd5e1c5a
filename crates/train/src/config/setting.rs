//! What a declaration can say of a setting.

use std::fmt;

use nhop_graph::Dataset;

use super::text::{Form, FromFlag};
use crate::{Result, TrainError};

/// The numbers that a setting may have.
#[derive(Clone, Copy, Debug)]
pub(super) enum Range {
    Between(usize, usize),
    Rate,
    NotNegative,
    Positive,
}

impl Range {
    fn contains(self, number: f64) -> bool {
        match self {
            Self::Between(least, most) => (least as f64..=most as f64).contains(&number),
            Self::Rate => (0.0..1.0).contains(&number),
            Self::NotNegative => number.is_finite() && number >= 0.0,
            Self::Positive => number.is_finite() && number > 0.0,
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between(least, most) => write!(f, "between {least} and {most}"),
            Self::Rate => f.write_str("at least 0 and below 1"),
            Self::NotNegative => f.write_str("finite and not negative"),
            Self::Positive => f.write_str("finite and above 0"),
        }
    }
}

/// What a setting needs in order to have an effect.
#[derive(Debug)]
enum Need<C> {
    Setting(fn(&C) -> bool),
    Data(fn(&C, &Dataset) -> bool),
}

/// How to reach a setting's field in the settings `C`, and in those that were given, `G`.
#[derive(Debug)]
pub(super) struct Field<C, G> {
    pub numbers: fn(&C) -> Vec<f64>,
    pub value: fn(&C) -> serde_json::Result<serde_json::Value>,
    pub is_given: fn(&G) -> bool,
    pub give: fn(&mut G, &str) -> Result<(), String>,
}

/// Sets a setting from the others, given also what they were before.
type Follow<C> = fn(&mut C, &C);

/// One field of the settings `C`. `G` has the same fields, each optional.
#[derive(Debug)]
pub struct Declaration<C, G> {
    key: String,
    /// How a message about its range names it.
    subject: String,
    group: &'static str,
    help: &'static str,
    form: Option<Form>,
    field: Field<C, G>,
    range: Option<Range>,
    aliases: Vec<&'static str>,
    needs: Vec<(&'static str, Need<C>)>,
    default: Option<&'static str>,
    is_common: bool,
    pub(super) leader: Option<(&'static str, Follow<C>)>,
    pub(crate) is_resumable: bool,
}

/// The words of a declaration.
impl<C, G> Declaration<C, G> {
    pub(super) fn new<T: FromFlag>(
        [name, group, help]: [&'static str; 3],
        field: Field<C, G>,
    ) -> Self {
        let key = name.replace('_', "-");
        Self {
            subject: format!("{}--{key}", T::SUBJECT),
            key,
            group,
            help: help.trim(),
            form: Some(T::form()),
            field,
            range: None,
            aliases: Vec::new(),
            needs: Vec::new(),
            default: None,
            is_common: false,
            leader: None,
            is_resumable: false,
        }
    }

    pub(super) fn within(self, range: Range) -> Self {
        Self { range: Some(range), ..self }
    }

    pub(super) fn alias(mut self, alias: &'static str) -> Self {
        self.aliases.push(alias);
        self
    }

    pub(super) fn written(self, form: Form) -> Self {
        Self { form: Some(form), ..self }
    }

    /// Leaves out a choice that only another command makes.
    pub(super) fn but_not(mut self, choice: &str) -> Self {
        if let Some(Form::Choice(all)) = &mut self.form {
            all.retain(|other| *other != choice);
        }
        self
    }

    pub(super) fn without_flag(self) -> Self {
        Self { form: None, ..self }
    }

    /// It has no effect without `what`.
    pub(super) fn needs(mut self, what: &'static str, is_met: fn(&C) -> bool) -> Self {
        self.needs.push((what, Need::Setting(is_met)));
        self
    }

    pub(super) fn needs_data(
        mut self,
        what: &'static str,
        is_met: fn(&C, &Dataset) -> bool,
    ) -> Self {
        self.needs.push((what, Need::Data(is_met)));
        self
    }

    /// Says what the default is, where it is not one value.
    pub(super) fn default_is(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub(super) fn by_data(self) -> Self {
        self.default_is("by the data")
    }

    /// If `leader` is given and this is not, `follow` sets this.
    pub(super) fn follows(self, leader: &'static str, follow: Follow<C>) -> Self {
        Self { leader: Some((leader, follow)), ..self }
    }

    pub(super) fn common(self) -> Self {
        Self { is_common: true, ..self }
    }

    /// It may change when a run is resumed.
    pub(super) fn resumable(self) -> Self {
        Self { is_resumable: true, ..self }
    }
}

impl<C: Default, G> Declaration<C, G> {
    /// Its key in a file, and after `--` its flag.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Other names of the flag.
    pub fn aliases(&self) -> &[&'static str] {
        &self.aliases
    }

    /// The heading that it comes under.
    pub fn group(&self) -> &'static str {
        self.group
    }

    /// What it does, in one sentence.
    pub fn help(&self) -> &'static str {
        self.help
    }

    /// Its default, its range, and what it needs in order to have an effect.
    pub fn details(&self) -> String {
        let default = self.default.map_or_else(|| self.value(&C::default()), String::from);
        let range = self.range.map(|range| {
            format!(
                "; {}{range}",
                self.subject.split("--").next().unwrap_or_default().replace("of ", "of them ")
            )
        });
        let needs = self.needs.iter().map(|(what, _)| format!("; needs {what}"));
        format!("default: {default}{}", String::from_iter(range.into_iter().chain(needs)))
    }

    /// What its flag takes; `None` if `nhop train` has no flag for it.
    pub fn form(&self) -> Option<&Form> {
        self.form.as_ref()
    }

    /// Whether it is one of the few that most users need.
    pub fn is_common(&self) -> bool {
        self.is_common
    }

    /// Whether its default is always the same.
    pub fn has_one_default(&self) -> bool {
        self.default.is_none()
    }

    /// Its value in `settings`, as it is written after its flag.
    pub fn value(&self, settings: &C) -> String {
        match (self.field.value)(settings).unwrap_or_default() {
            serde_json::Value::Null => String::new(),
            serde_json::Value::String(text) => text,
            value => value.to_string().replace(['[', ']'], ""),
        }
    }

    /// Sets it in `given` from what follows its flag, or says what is wrong with that.
    pub fn give(&self, given: &mut G, text: &str) -> Result<(), String> {
        (self.field.give)(given, text)
    }

    /// Whether `given` has it.
    pub fn is_given(&self, given: &G) -> bool {
        (self.field.is_given)(given)
    }

    /// What it lacks in order to have an effect with `settings`, and on `data` if that is known.
    pub fn lack(&self, settings: &C, data: Option<&Dataset>) -> Option<&'static str> {
        let is_unmet = |need: &Need<C>| match need {
            Need::Setting(is_met) => !is_met(settings),
            Need::Data(is_met) => data.is_some_and(|data| !is_met(settings, data)),
        };
        self.needs.iter().find(|(_, need)| is_unmet(need)).map(|(what, _)| *what)
    }

    pub(super) fn check(&'static self, settings: &C) -> Result<()> {
        let Some(range) = self.range else { return Ok(()) };
        let outside =
            (self.field.numbers)(settings).into_iter().find(|&number| !range.contains(number));
        outside.map_or(Ok(()), |number| Err(TrainError::setting(&self.subject, number, range)))
    }
}

//! One cell: text that is yet to be understood, or a value whose type its file gave.

use std::borrow::Cow;

use super::spelling::{self, is_blank};
use super::time;

/// A value from a file that has types.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    /// What someone typed into a spreadsheet, which is read as a cell of CSV is.
    Typed(Box<str>),
    /// Text that is never a blank, even if it says `NA`.
    String(Box<str>),
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Seconds since 1970.
    Time(f64),
    List(Box<[Value]>),
}

#[derive(Clone, Copy, Debug)]
pub enum Cell<'a> {
    Text(&'a str),
    Value(&'a Value),
}

impl<'a> From<&'a Value> for Cell<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Typed(text) => Self::Text(text),
            Value::Null => Self::Text(""),
            value => Self::Value(value),
        }
    }
}

impl<'a> Cell<'a> {
    /// Its text, if text is what it holds.
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Value(Value::String(text)) => Some(text),
            Self::Value(_) => None,
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        match self {
            Self::Value(Value::Float(real)) => real.is_nan(),
            _ => self.as_str() == Some(""),
        }
    }

    #[inline]
    pub fn is_missing(self) -> bool {
        if let Self::Text(text) = self { is_blank(text) } else { self.is_empty() }
    }

    /// It as a table of text would have it.
    pub fn text(self) -> Cow<'a, str> {
        let item = |item: &Value| match item {
            Value::String(text) => {
                format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
            }
            item if Cell::from(item).is_empty() => "nan".into(),
            item => Cell::from(item).text().into(),
        };
        match self {
            _ if self.is_empty() => "".into(),
            Self::Value(Value::Bool(flag)) => flag.to_string().into(),
            Self::Value(Value::Int(whole)) => whole.to_string().into(),
            Self::Value(Value::Float(real)) => real.to_string().into(),
            Self::Value(Value::Time(seconds)) => time::to_text(*seconds).into(),
            Self::Value(Value::List(items)) => {
                format!("[{}]", Vec::from_iter(items.iter().map(item)).join(", ")).into()
            }
            _ => self.as_str().unwrap_or_default().into(),
        }
    }

    /// See [`spelling::number`].
    #[inline]
    pub fn number(self, decimal_comma: bool) -> Option<f64> {
        match self {
            Self::Value(Value::Bool(flag)) => Some(f64::from(*flag)),
            Self::Value(Value::Int(whole)) => Some(*whole as f64),
            Self::Value(Value::Float(real)) => Some(*real),
            _ => spelling::number(self.as_str()?, decimal_comma),
        }
    }

    /// The numbers of the list that it holds; `None` if an item is no number.
    pub fn numbers(self) -> Option<Vec<f64>> {
        match self {
            Self::Value(Value::List(items)) => {
                items.iter().map(|item| Cell::from(item).number(false)).collect()
            }
            _ => spelling::numbers_in(&self.text()),
        }
    }

    /// Calls `visit` with the category that it names, or if it `is_list` with each of them. A blank names none.
    pub fn categories(self, is_list: bool, visit: &mut impl FnMut(&str)) {
        match self {
            _ if self.is_missing() => {}
            Self::Value(Value::List(items)) if is_list => {
                items.iter().for_each(|item| Cell::from(item).categories(false, visit));
            }
            _ if is_list => {
                spelling::items(&self.text())
                    .iter()
                    .for_each(|item| Cell::Text(item).categories(false, visit));
            }
            _ => visit(spelling::category(&self.text())),
        }
    }
}

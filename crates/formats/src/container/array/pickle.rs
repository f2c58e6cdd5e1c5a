//! Python's pickles as inert values. Calls are recorded and never made, so no file can run code.

use std::collections::HashMap;

/// A position in [`Pickle::values`].
pub type Id = usize;

#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// `None`, or a fraction.
    Other,
    Whole(i64),
    Bytes(&'a [u8]),
    Text(&'a str),
    /// A list or tuple; or a dictionary's keys and values in turn.
    Items(Vec<Id>),
    /// A class or function, without its module.
    Name(&'a str),
    Call {
        callee: Id,
        arguments: Id,
        state: Option<Id>,
    },
    /// A reference to something outside the pickle.
    Outside(Id),
}

#[derive(Default)]
pub struct Pickle<'a> {
    values: Vec<Value<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

fn number(bytes: &mut &[u8], size: usize) -> Option<usize> {
    let digits = bytes.split_off(..size)?.iter().rev();
    Some(digits.fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// Bytes that follow their count, which has `size` bytes.
fn counted<'a>(bytes: &mut &'a [u8], size: usize) -> Option<&'a [u8]> {
    let count = number(bytes, size)?;
    bytes.split_off(..count)
}

fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    str::from_utf8(&bytes.split_off(..=end)?[..end]).ok()
}

impl<'a> Pickle<'a> {
    /// Reads one pickle of protocol 2 to 4 from the start of `bytes`; `None` if it is damaged or unusual.
    pub fn read(&mut self, bytes: &mut &'a [u8]) -> Option<Id> {
        self.memo.clear();
        loop {
            match *bytes.split_off_first()? {
                b'.' => return self.stack.pop(),
                0x80 => drop(number(bytes, 1)?),
                0x95 => drop(number(bytes, 8)?),
                b'(' => self.marks.push(self.stack.len()),
                code @ (b'q' | b'r' | 0x94) => {
                    let key = match code {
                        0x94 => self.memo.len(),
                        _ => number(bytes, if code == b'q' { 1 } else { 4 })?,
                    };
                    self.memo.insert(key, *self.stack.last()?);
                }
                code @ (b'h' | b'j') => {
                    let key = number(bytes, if code == b'h' { 1 } else { 4 })?;
                    self.stack.push(*self.memo.get(&key)?);
                }
                code @ (b'a' | b's' | b'e' | b'u') => {
                    let more = match code {
                        b'a' => self.take(1),
                        b's' => self.take(2),
                        _ => self.take_marked(),
                    }?;
                    if let Value::Items(items) = &mut self.values[*self.stack.last()?] {
                        items.extend(more);
                    }
                }
                b'b' => {
                    let given = self.stack.pop();
                    if let Value::Call { state, .. } = &mut self.values[*self.stack.last()?] {
                        *state = given;
                    }
                }
                code => {
                    let value = self.make(code, bytes)?;
                    self.stack.push(self.values.len());
                    self.values.push(value);
                }
            }
        }
    }

    fn take(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn take_marked(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.take(self.stack.len().checked_sub(mark)?)
    }

    /// The value that the instruction `code` pushes.
    fn make(&mut self, code: u8, bytes: &mut &'a [u8]) -> Option<Value<'a>> {
        let text = |bytes| str::from_utf8(bytes).ok().map(Value::Text);
        Some(match code {
            b'N' => Value::Other,
            b'G' => number(bytes, 8).map(|_| Value::Other)?,
            0x88 | 0x89 => Value::Whole((code == 0x88).into()),
            b'K' => Value::Whole(number(bytes, 1)? as i64),
            b'M' => Value::Whole(number(bytes, 2)? as i64),
            b'J' => Value::Whole((number(bytes, 4)? as i32).into()),
            0x8a => counted(bytes, 1).and_then(|mut digits| match digits.len() {
                size @ ..8 => number(&mut digits, size).map(|whole| Value::Whole(whole as i64)),
                _ => Some(Value::Other),
            })?,
            0x8c => text(counted(bytes, 1)?)?,
            b'X' => text(counted(bytes, 4)?)?,
            0x8d => text(counted(bytes, 8)?)?,
            b'C' => Value::Bytes(counted(bytes, 1)?),
            b'B' => Value::Bytes(counted(bytes, 4)?),
            0x8e => Value::Bytes(counted(bytes, 8)?),
            b')' | b']' | b'}' => Value::Items(Vec::new()),
            0x85..=0x87 => Value::Items(self.take(usize::from(code - 0x84))?),
            b't' => Value::Items(self.take_marked()?),
            b'c' => Value::Name(line(bytes).and_then(|_| line(bytes))?),
            0x93 => self.take(2).and_then(|parts| self.text(parts[1])).map(Value::Name)?,
            b'R' => self.take(2).map(|parts| Value::Call {
                callee: parts[0],
                arguments: parts[1],
                state: None,
            })?,
            b'Q' => Value::Outside(self.stack.pop()?),
            _ => return None,
        })
    }

    pub fn value(&self, id: Id) -> &Value<'a> {
        &self.values[id]
    }

    pub fn items(&self, id: Id) -> Option<&[Id]> {
        if let Value::Items(items) = self.value(id) { Some(items) } else { None }
    }

    /// A string, or the name of a class or function.
    pub fn text(&self, id: Id) -> Option<&'a str> {
        if let Value::Text(text) | Value::Name(text) = self.value(id) { Some(text) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Value::Whole(whole) = self.value(id) { (*whole).try_into().ok() } else { None }
    }

    /// The name of what `id` calls, its arguments, and the state that the result is given.
    pub fn call(&self, id: Id) -> Option<(&'a str, &[Id], &[Id])> {
        let Value::Call { callee, arguments, state } = self.value(id) else { return None };
        let state = state.and_then(|state| self.items(state)).unwrap_or_default();
        Some((self.text(*callee)?, self.items(*arguments)?, state))
    }

    /// What the dictionary `id` has under `key`.
    pub fn get(&self, id: Id, key: &str) -> Option<Id> {
        let mut entries = self.items(id)?.as_chunks::<2>().0.iter();
        entries.find(|entry| self.text(entry[0]) == Some(key)).map(|entry| entry[1])
    }

    /// The references to what is outside.
    pub fn outside(&self) -> impl Iterator<Item = &[Id]> {
        let reference =
            |value: &Value| if let Value::Outside(id) = value { self.items(*id) } else { None };
        self.values.iter().filter_map(reference)
    }
}

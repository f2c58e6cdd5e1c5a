//! The history as a TensorBoard event file: length-prefixed, checksummed protocol buffers.

use std::io::{self, Write};

use prost::Message;

use crate::{EpochRecord, Metric};

/// The fields of TensorFlow's messages that scalars need.
#[derive(Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(float, optional, tag = 2)]
    value: Option<f32>,
}

fn put(file: &mut impl Write, event: &Event) -> io::Result<()> {
    let bytes = event.encode_to_vec();
    [&(bytes.len() as u64).to_le_bytes()[..], &bytes].into_iter().try_for_each(|part| {
        file.write_all(part)?;
        file.write_all(
            &crc32c::crc32c(part).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes(),
        )
    })
}

/// Writes the epochs of `history` from `first` on, or without that the whole file. The run began `started` seconds
/// after 1970.
pub(super) fn write(
    file: &mut impl Write,
    (history, first): (&[EpochRecord], Option<usize>),
    metric: Metric,
    started: f64,
) -> io::Result<()> {
    let (earlier, history) = history.split_at(first.unwrap_or(0).min(history.len()));
    let mut wall_time = earlier.iter().fold(started, |time, record| time + record.seconds);
    if first.is_none() {
        put(
            file,
            &Event {
                wall_time,
                step: 0,
                file_version: Some("brain.Event:2".into()),
                summary: None,
            },
        )?;
    }
    history.iter().try_for_each(|record| {
        let scalars = [
            ("train/loss".into(), Some(record.train_loss)),
            ("train/accuracy".into(), record.train_accuracy),
            (format!("valid/{metric}"), record.valid),
            ("train/lr".into(), Some(record.lr)),
            ("time/seconds".into(), Some(record.seconds)),
        ];
        let values = scalars
            .into_iter()
            .filter_map(|(tag, value)| Some(Scalar { tag, value: Some(value? as f32) }))
            .collect();
        wall_time += record.seconds;
        put(
            file,
            &Event {
                wall_time,
                step: record.epoch as i64,
                file_version: None,
                summary: Some(Summary { values }),
            },
        )
    })
}

//! One table, written in each container that nhop reads.

use std::io::{Cursor, Write};
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

/// The names and the contents of files.
pub type Written = Vec<(String, Vec<u8>)>;

/// Cells are whole numbers, fractions, text or null, and of one kind in each column.
#[derive(Clone, Debug)]
pub struct Table {
    pub names: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

pub fn text(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn zipped(members: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(name.as_ref(), SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes.as_ref()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn compressed(ending: &str, bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    match ending {
        "bz2" => bzip2::write::BzEncoder::new(&mut packed, Default::default()).write_all(bytes),
        "xz" => liblzma::write::XzEncoder::new(&mut packed, 0).write_all(bytes),
        "zst" => zstd::stream::copy_encode(bytes, &mut packed, 1),
        _ => return zipped(&[("table.csv", bytes)]),
    }
    .unwrap();
    packed
}

pub fn parquet(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

/// An `.xlsx` file with these sheets, each given as the XML of its rows.
pub fn workbook(sheets: &[(&str, String)]) -> Vec<u8> {
    const KIND: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let each = |line: &dyn Fn(usize, &str) -> String| {
        String::from_iter((1..).zip(sheets).map(|(at, sheet)| line(at, sheet.0)))
    };
    let listed = each(&|at, name| format!(r#"<sheet name="{name}" sheetId="{at}" r:id="s{at}"/>"#));
    let linked = each(&|at, _| {
        format!(
            r#"<Relationship Id="s{at}" Type="{KIND}/worksheet" Target="worksheets/{at}.xml"/>"#
        )
    });
    let mut members = vec![
        (
            "_rels/.rels".into(),
            format!(
                r#"<Relationships><Relationship Id="b" Type="{KIND}/officeDocument" Target="xl/workbook.xml"/></Relationships>"#
            ),
        ),
        (
            "xl/workbook.xml".into(),
            format!(r#"<workbook xmlns:r="{KIND}"><sheets>{listed}</sheets></workbook>"#),
        ),
        (
            "xl/_rels/workbook.xml.rels".to_string(),
            format!("<Relationships>{linked}</Relationships>"),
        ),
    ];
    members.extend((1..).zip(sheets).map(|(at, (_, rows))| {
        (
            format!("xl/worksheets/{at}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        )
    }));
    zipped(&members)
}

impl Table {
    pub fn new(names: &str, rows: impl IntoIterator<Item = Value>) -> Self {
        let rows = rows.into_iter().map(|row| row.as_array().unwrap().clone()).collect();
        Self { names: names.split(',').map(String::from).collect(), rows }
    }

    pub fn with_names(&self, names: &str) -> Self {
        Self { rows: self.rows.clone(), ..Self::new(names, []) }
    }

    /// This table with a further column at `place`.
    pub fn with_column(
        mut self,
        place: usize,
        name: &str,
        cell: impl Fn(usize, &[Value]) -> Value,
    ) -> Self {
        self.names.insert(place, name.into());
        for (number, row) in self.rows.iter_mut().enumerate() {
            row.insert(place, cell(number, row));
        }
        self
    }

    pub fn without_column(mut self, place: usize) -> Self {
        self.names.remove(place);
        self.rows.iter_mut().for_each(|row| drop(row.remove(place)));
        self
    }

    pub fn delimited(&self, separator: &str) -> String {
        let rows = self.rows.iter().map(|row| Vec::from_iter(row.iter().map(text)));
        [self.names.clone()].into_iter().chain(rows).map(|row| row.join(separator) + "\n").collect()
    }

    /// Each row as an object of JSON, whose keys keep their order.
    pub fn objects(&self) -> Vec<String> {
        let object = |row: &Vec<Value>| {
            let entries =
                self.names.iter().zip(row).map(|(name, cell)| format!("{}: {cell}", json!(name)));
            format!("{{{}}}", Vec::from_iter(entries).join(", "))
        };
        self.rows.iter().map(object).collect()
    }

    pub fn sheet(&self) -> String {
        let header = Vec::from_iter(self.names.iter().map(|name| json!(name)));
        let row = |(line, row): (u32, &Vec<Value>)| {
            let cells = ('A'..).zip(row).map(|(column, cell)| match cell {
                Value::Null => String::new(),
                Value::String(text) => {
                    format!(r#"<c r="{column}{line}" t="inlineStr"><is><t>{text}</t></is></c>"#)
                }
                number => format!(r#"<c r="{column}{line}"><v>{number}</v></c>"#),
            });
            format!(r#"<row r="{line}">{}</row>"#, String::from_iter(cells))
        };
        (1..).zip([&header].into_iter().chain(&self.rows)).map(row).collect()
    }

    /// Its rows as GraphML's `element`s, whose `attributes` are its first columns; and the keys of the others.
    pub fn graphml(&self, element: &str, attributes: &[&str]) -> [String; 2] {
        let key = |at: usize| {
            let kind =
                if self.rows.iter().any(|row| row[at].is_string()) { "string" } else { "double" };
            format!(
                r#"<key id="{element}{at}" for="{element}" attr.name="{}" attr.type="{kind}"/>"#,
                self.names[at]
            )
        };
        let row = |row: &Vec<Value>| {
            let ids = attributes
                .iter()
                .zip(row)
                .map(|(name, cell)| format!(r#" {name}="{}""#, text(cell)));
            let data =
                row.iter().enumerate().skip(attributes.len()).filter(|(_, cell)| !cell.is_null());
            let data = data
                .map(|(at, cell)| format!(r#"<data key="{element}{at}">{}</data>"#, text(cell)));
            format!(
                "<{element}{}>{}</{element}>\n",
                String::from_iter(ids),
                String::from_iter(data)
            )
        };
        [
            self.rows.iter().map(row).collect(),
            (attributes.len()..self.names.len()).map(key).collect(),
        ]
    }

    pub fn batch(&self) -> RecordBatch {
        let column = |at: usize| -> ArrayRef {
            let cells = || self.rows.iter().map(|row| &row[at]);
            match () {
                () if cells().any(Value::is_string) => {
                    Arc::new(StringArray::from_iter(cells().map(Value::as_str)))
                }
                () if cells().any(Value::is_f64) => {
                    Arc::new(Float64Array::from_iter(cells().map(Value::as_f64)))
                }
                () => Arc::new(Int64Array::from_iter(cells().map(Value::as_i64))),
            }
        };
        RecordBatch::try_from_iter(
            self.names.iter().enumerate().map(|(at, name)| (name, column(at))),
        )
        .unwrap()
    }

    /// It in each container: what to name after `stem`, and the files to write.
    pub fn in_every_container(&self, stem: &str) -> Vec<(String, Written)> {
        let (csv, batch, half) = (self.delimited(","), self.batch(), self.rows.len() / 2);
        let mut file = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
        let mut stream = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
        file.write(&batch).and_then(|()| stream.write(&batch)).unwrap();
        let packed = ["bz2", "xz", "zst", "zip"]
            .map(|ending| (format!("csv.{ending}"), compressed(ending, csv.as_bytes())));
        let plain = [
            ("csv", csv.clone().into_bytes()),
            ("csv.gz", csv.clone().into()),
            ("tsv", self.delimited("\t").into()),
            ("dat", self.delimited("::").into()),
            ("jsonl", self.objects().join("\n").into()),
            ("json", format!("[{}]", self.objects().join(",\n ")).into()),
            ("split.json", json!({ "columns": self.names, "data": self.rows }).to_string().into()),
            ("parquet", parquet(&batch)),
            ("feather", file.into_inner().unwrap()),
            ("arrows", stream.into_inner().unwrap()),
            ("xlsx", workbook(&[("Sheet1", self.sheet())])),
        ];
        let single =
            plain.into_iter().map(|(ending, bytes)| (ending.to_string(), bytes)).chain(packed);
        let single = single.map(|(ending, bytes)| {
            (format!("{stem}.{ending}"), vec![(format!("{stem}.{ending}"), bytes)])
        });
        let parts = [(0, 0), (0, half), (half, self.rows.len() - half)].into_iter().enumerate();
        let parts = parts.map(|(at, (first, count))| {
            (format!("{stem}/part-0000{at}.snappy.parquet"), parquet(&batch.slice(first, count)))
        });
        let spark = parts.chain([(format!("{stem}/_SUCCESS"), Vec::new())]).collect();
        single.chain([(stem.into(), spark)]).collect()
    }
}

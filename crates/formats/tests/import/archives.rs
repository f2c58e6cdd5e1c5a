//! Zip and tar archives as sources.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use crate::support::{Files, edges};

fn zip(name: &str) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(name, SimpleFileOptions::default()).unwrap();
    zip.write_all(b"1,2\n").unwrap();
    zip.finish().unwrap().into_inner()
}

/// Entries of a name, a claimed size and a link's target.
fn tar(entries: &[(&str, u64, Option<&str>)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for &(name, size, target) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(size);
        if let Some(target) = target {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(target).unwrap();
        }
        header.set_cksum();
        tar.append(&header, &b"1,2\n"[..size.min(4) as usize]).unwrap();
    }
    tar.into_inner().unwrap()
}

#[test]
fn an_archive_never_writes_outside_its_folder() {
    let outside = Files::new::<&str>(&[]);
    let (folder, target) =
        (outside.path("").display().to_string(), outside.path("edges.csv").display().to_string());
    let files = Files::new(&[
        ("good.zip", zip("data/edges.csv")),
        ("link.tar.gz", tar(&[("data", 0, Some(&folder)), ("data/edges.csv", 4, None)])),
        ("up.zip", zip(&format!("../..{target}"))),
        ("root.zip", zip(&target)),
        ("up.tar", tar(&[(&format!("a/../../..{target}"), 4, None)])),
        ("bomb.tar", tar(&[("edges.csv", 1 << 32, None)])),
    ]);
    for name in ["good.zip", "link.tar.gz"] {
        assert_eq!(edges(&files.read(&format!("source={name}"))), "1>2");
        assert!(files.damage(name, &format!("source={name}"), 100) > 30);
    }
    ["up.zip", "root.zip", "up.tar"]
        .iter()
        .for_each(|name| files.refuses(&format!("source={name}"), "outside its folder"));
    files.refuses("source=bomb.tar", "expands beyond the limit");
    assert!(!outside.path("edges.csv").exists());
}

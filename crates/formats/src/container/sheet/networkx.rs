//! Edge lists as NetworkX prints them: nodes may be tuples, and a dictionary follows each edge.

use indexmap::IndexSet;

use super::separator::first_lines;
use super::spelling::unwrapped;

/// Between the cells of the rows that lines become.
pub const SEPARATOR: u8 = 0x1f;

/// `text` cut at each `mark` that is outside brackets and quotes.
fn pieces(text: &str, mark: char) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote, mut last) = (0usize, None, ' ');
    let cuts = move |letter: char| {
        match letter {
            _ if quote.is_some() => quote = quote.filter(|&open| letter != open || last == '\\'),
            '\'' | '"' if !last.is_alphanumeric() => quote = Some(letter),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        last = letter;
        letter == mark && depth == 0 && quote.is_none()
    };
    text.split(cuts).map(str::trim).filter(|piece| !piece.is_empty())
}

/// A line's nodes, and what is inside its dictionary.
fn parse(line: &str) -> (Vec<&str>, Option<&str>) {
    let halves = line.trim_end().strip_suffix('}').and_then(|line| line.split_once(" {"));
    let nodes = halves.map_or(line, |(nodes, _)| nodes).trim();
    let nodes =
        if nodes.contains('(') { pieces(nodes, ' ').collect() } else { nodes.split(' ').collect() };
    (nodes, halves.map(|(_, inside)| inside))
}

fn entries(dictionary: &str) -> impl Iterator<Item = [&str; 2]> {
    pieces(dictionary, ',').filter_map(|entry| {
        let key = pieces(entry, ':').next()?;
        let value = entry.strip_prefix(key)?.trim_start().strip_prefix(':')?.trim();
        Some([key, unwrapped(value)].map(|text| text.trim_matches(['\'', '"'])))
    })
}

pub struct EdgeList {
    /// The keys of the first dictionaries, which become columns.
    pub keys: IndexSet<String>,
    /// In a multiline adjacency list, the node whose neighbours follow.
    pub source: Option<String>,
}

impl EdgeList {
    /// The list that begins with `start`, if it is one that splitting at blanks would not read.
    pub fn detect(start: &[u8]) -> Option<Self> {
        memchr::memchr2(b'{', b'(', start)?;
        let text = String::from_utf8_lossy(start);
        // The last line may be cut short.
        let text = text.rsplit_once('\n').map_or(&*text, |(whole, _)| whole);
        let lines = Vec::from_iter(
            first_lines(text).into_iter().filter(|line| !line.starts_with('#')).map(parse),
        );
        let is_tuple = |node: &&str| {
            node.starts_with('(')
                && node.ends_with(')')
                && pieces(node, ',').count() == 1
                && !node.contains('\t')
        };
        let is_edge = |(nodes, inside): &(Vec<&str>, Option<&str>)| {
            nodes.len() == 2 && (inside.is_some() || nodes.iter().all(is_tuple))
        };
        let is_listed = |(nodes, inside): &(Vec<&str>, Option<&str>)| match nodes[..] {
            [_] => inside.is_some(),
            [_, degree] => inside.is_none() && degree.parse::<u64>().is_ok(),
            _ => false,
        };
        let is_multiline = lines.first()?.1.is_none()
            && lines.iter().all(is_listed)
            && lines.iter().any(|line| line.1.is_some());
        (is_multiline || lines.iter().all(is_edge)).then(|| {
            let dictionaries = text.lines().filter_map(|line| parse(line).1);
            let keys = dictionaries.flat_map(entries).map(|[key, _]| key).collect::<IndexSet<_>>();
            Self {
                keys: keys.into_iter().take(256).map(String::from).collect(),
                source: is_multiline.then(String::new),
            }
        })
    }

    /// `lines` as rows of two ends and a cell for each key. A node that is only named has no second end.
    pub fn rows(&mut self, lines: &[u8]) -> Vec<u8> {
        // Text that is not UTF-8 is left to be refused as such.
        let Ok(text) = str::from_utf8(lines) else { return lines.into() };
        let mut rows = Vec::with_capacity(lines.len());
        for line in text.lines() {
            let (nodes, inside) = parse(line);
            let mut cells = match (&mut self.source, &nodes[..]) {
                _ if line.starts_with('#') || line.trim().is_empty() => Vec::new(),
                (Some(source), &[node, _]) if inside.is_none() => {
                    *source = node.into();
                    vec![node, ""]
                }
                (Some(source), &[node]) => vec![source, node],
                _ => nodes,
            };
            if let first @ 1.. = cells.len() {
                cells.resize(first + self.keys.len(), "");
                for [key, value] in inside.into_iter().flat_map(entries) {
                    self.keys
                        .get_index_of(key)
                        .into_iter()
                        .for_each(|column| cells[first + column] = value);
                }
            }
            rows.extend(cells.join("\x1f").bytes().chain([b'\n']));
        }
        rows
    }
}

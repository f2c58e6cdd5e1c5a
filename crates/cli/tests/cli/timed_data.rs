//! Small tables with times: payments between accounts, and a shop's database.

use std::fs;

use crate::support::{Sandbox, draw, table};

/// All times are below this, and many are equal.
pub const END: u64 = 200;
const ACCOUNTS: u64 = 24;
const CUSTOMERS: u64 = 30;
const PRODUCTS: u64 = 6;

/// A table whose rows each have a time.
pub struct TimedTable {
    pub file: &'static str,
    pub header: &'static str,
    pub rows: u64,
    /// When row `at` of the first version came to be.
    pub time: fn(at: u64) -> u64,
    /// Row `at` at a time. Its other values follow from the `version`.
    pub row: fn(at: u64, time: u64, version: u64) -> String,
}

impl TimedTable {
    pub fn text(&self) -> String {
        table(self.header, self.rows, |at| (self.row)(at, (self.time)(at), 0))
    }
}

/// The few that open late are paid before they do.
pub const ACCOUNT_TABLE: TimedTable = TimedTable {
    file: "accounts.csv",
    header: "id,time,credit,risk",
    rows: ACCOUNTS,
    time: |at| at * at * END / ACCOUNTS / ACCOUNTS,
    row: |at, time, version| {
        format!("a{at},{time},{}.5,{}", draw(version + 1, at, 90), ["low", "high"][at as usize % 2])
    },
};

pub const PAYMENTS: TimedTable = TimedTable {
    file: "payments.csv",
    header: "src,dst,time,amount,channel,fraud,fee",
    rows: 240,
    time: |at| draw(0, at, END),
    row: |at, time, version| {
        let value = |column: u64, bound| draw(8 * version + column, at, bound);
        let (source, destination) = (value(1, ACCOUNTS + version), value(2, ACCOUNTS + version));
        let (amount, channel) = (value(3, 50 + 900 * version), value(4, 2));
        format!(
            "a{source},a{destination},{time},{amount}.25,c{channel},{},{}.5",
            value(5, 2),
            value(6, 9)
        )
    },
};

pub const CUSTOMER_TABLE: TimedTable = TimedTable {
    file: "shop/customers.csv",
    header: "customer_id,created,age,town",
    rows: CUSTOMERS,
    time: |at| at * at * END / CUSTOMERS / CUSTOMERS,
    row: |at, time, version| {
        format!(
            "{at},{},{},t{}",
            day(time),
            20 + draw(version, at, 50),
            draw(version + 1, at, 3 + version)
        )
    },
};

pub const ORDERS: TimedTable = TimedTable {
    file: "shop/orders.csv",
    header: "order_id,customer_id,product_id,created,total",
    rows: 300,
    time: |at| draw(0, at, END),
    row: |at, time, version| {
        let value = |column: u64, bound| draw(8 * version + column, at, bound);
        let (customer, product) = (value(1, CUSTOMERS), value(2, PRODUCTS));
        format!("{at},{customer},{product},{},{}.5", day(time), value(3, 70 + 900 * version))
    },
};

/// The date of `time`, in a year whose months have 28 days.
pub fn day(time: u64) -> String {
    format!("2024-{:02}-{:02}", 1 + time / 28, 1 + time % 28)
}

/// All of those tables, the shop's `products`, which have no time, and examples of its customers in `churn.csv`.
pub fn timed_tables() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("shop")).unwrap();
    let product = |at| format!("{at},{}.5", draw(1, at, 30));
    let example = |at| format!("{},{},{}", draw(1, at, 12), day(40 + at * 2), draw(2, at, 2));
    [ACCOUNT_TABLE, PAYMENTS, CUSTOMER_TABLE, ORDERS]
        .iter()
        .fold(sandbox, |sandbox, table| sandbox.file(table.file, table.text()))
        .file("shop/products.csv", table("product_id,price", PRODUCTS, product))
        .file("churn.csv", table("customer_id,date,churned", 75, example))
}

pub const TIMED_LINKS: &str = "--edges payments.csv --time time --task link";
pub const TIMED_EDGES: &str = "--edges payments.csv --nodes accounts.csv --time time \
    --edge-label fraud --edge-features amount,channel";
pub const SHOP: &str = "shop --examples churn.csv --entity customers --label churned";

/// Data of [`timed_tables`] and flags that between them use every task and way of sampling in time.
pub const TIMED_RUNS: [(&str, &str); 7] = [
    (TIMED_LINKS, "--negatives 2"),
    (TIMED_EDGES, "--past uniform --fanouts 3,2"),
    (SHOP, "--fanouts 4,2,2 --repeat-recent --residual"),
    (SHOP, "--past uniform --fanouts 2,2 --model gat --heads 2 --until 2024-06-01"),
    ("--edges payments.csv --edge-label fee --relation channel", "--model sage --learned-rows"),
    ("--edges payments.csv --nodes accounts.csv --time time --label risk", "--fanouts 3"),
    (TIMED_EDGES, "--model mlp"),
];

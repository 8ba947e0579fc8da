//! Keeps the table that ends docs/findings.md equal to the codes.

use std::{env, fs};

use strum::VariantArray;
use windlass_shared::finding::Code;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/findings.md");
const TABLE_HEAD: &str = "| Code | Meaning | Usual fix |\n|---|---|---|\n";

fn row(code: &Code) -> String {
    let cell = |text: &str| text.replace('|', "\\|");
    format!("| `{code}` | {} | {} |\n", cell(code.meaning()), cell(code.usual_fix()))
}

#[test]
fn the_page_lists_every_code_in_rank_order() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (intro, _) = page.split_once(TABLE_HEAD).expect("the page ends with the table of codes");
    let wanted = format!("{intro}{TABLE_HEAD}{}", Code::VARIANTS.iter().map(row).collect::<String>());
    if env::var_os("UPDATE_DOCS").is_some_and(|value| value == "1") {
        fs::write(PAGE, wanted).unwrap();
    } else {
        assert!(page == wanted, "docs/findings.md is stale; run `UPDATE_DOCS=1 cargo test -p windlass-shared`");
    }
}

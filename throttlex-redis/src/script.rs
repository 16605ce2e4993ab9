//! The Lua script, put together from the files in `lua/`.

use std::sync::LazyLock;

macro_rules! lua {
    ($name:literal) => {
        ($name, include_str!(concat!("lua/", $name, ".lua")))
    };
}

/// The files that every call runs, in order.
const MAIN: [(&str, &str); 3] = [lua!("start"), lua!("read"), lua!("batch")];
/// The files that `--[[include NAME]]` stands for. Each comes before those that it includes.
const BLOCKS: [(&str, &str); 10] = [
    lua!("description"),
    lua!("row"),
    lua!("limit"),
    lua!("write"),
    lua!("bucket"),
    lua!("fixed"),
    lua!("sliding"),
    lua!("concurrent"),
    lua!("layout"),
    lua!("admit"),
];
/// The files that run when `module(NAME)` is first called, which gives what they return.
const MODULES: [(&str, &str); 9] = [
    lua!("wide"),
    lua!("calendar"),
    lua!("windows"),
    lua!("log"),
    lua!("pages"),
    lua!("records"),
    lua!("troughs"),
    lua!("probe"),
    lua!("values"),
];

/// Lua has no constants, and a local would cost an allocation wherever a function uses it. So these names
/// are replaced by their values.
const CONSTANTS: [(&str, &str); 9] = [
    // In place of how many times to admit a cost: charge it whether or not it fits, give it back, or do
    // nothing as the request has failed.
    ("FORCE", "-1"),
    ("REFUND", "-2"),
    ("FAILED", "-3"),
    // Below any other first number of a row's answer.
    ("REFUSED", "-1000"),
    // State that lies further in the future than this is moved to now.
    ("MAX_CLOCK_SKEW", "1e7"),
    // Where debt stops growing.
    ("MAX_USED", "4e15"),
    // The id and size of the expiry section, as one number of six bytes.
    ("EXPIRY_START", "(69 + 21 * 2 ^ 16)"),
    ("SLOT_SIZE", "21"),
    ("PAGE_SIZE", "(32 * 21)"),
];

pub(crate) static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let modules = MODULES.map(|(name, text)| format!("if name == '{name}' then\n{text}end\n")).concat();
    let mut source = MAIN.map(|(_, text)| text).concat().replace("--[[include modules]]", &modules);
    for (name, text) in BLOCKS {
        source = source.replace(&format!("--[[include {name}]]"), text);
    }
    // Redis hashes the text each time that it is sent, so comments and indentation stay here.
    let code = source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    let source = code.collect::<Vec<_>>().join("\n");
    CONSTANTS.iter().fold(source, |source, (name, value)| source.replace(name, value))
});

/// What `EVALSHA` knows the script by.
pub(crate) static DIGEST: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(&*SOURCE).digest().to_string());

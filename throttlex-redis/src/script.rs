//! The Lua script.

use std::sync::LazyLock;

/// A file as a function that runs it.
macro_rules! file_as_function {
    ($name:literal $(, $parameters:literal)?) => {
        concat!("local function ", $name, "(", $($parameters,)? ")\n", include_str!(concat!("lua/", $name, ".lua")), "end\n")
    };
}

pub(crate) const SOURCE: &str = concat!(
    include_str!("lua/start.lua"),
    "local function runs(list)\n",
    include_str!("lua/algorithm.lua"),
    file_as_function!("bucket"),
    file_as_function!("fixed"),
    file_as_function!("sliding"),
    file_as_function!("concurrent"),
    file_as_function!("record", "algorithm"),
    include_str!("lua/runs.lua"),
    "end\n",
    include_str!("lua/singles.lua"),
);

/// What `EVALSHA` knows the script by.
pub(crate) static DIGEST: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(SOURCE).digest().to_string());

//! Finds the name under which the package being compiled depends on `throttlex`.

use std::path::Path;
use std::{env, fs};

use toml_span::Value;

const PACKAGE: &str = "throttlex";

/// The name in the package's `Cargo.toml`. Builds with no manifest use the crate's own.
pub(crate) fn name() -> String {
    let found = env::var_os("CARGO_MANIFEST_DIR").and_then(|folder| name_in(folder.as_ref()));
    found.unwrap_or_else(|| PACKAGE.to_owned())
}

fn name_in(folder: &Path) -> Option<String> {
    with_manifest(folder, |manifest| {
        let targets = entries(manifest, "/target").map(|(_, target)| target);
        let (name, _) = ([manifest].into_iter().chain(targets))
            .flat_map(|table| entries(table, "/dependencies").chain(entries(table, "/dev-dependencies")))
            .find(|(name, dependency)| match dependency.pointer("/workspace") {
                Some(_) => is_ours_in_workspace(folder, manifest, name),
                None => is_ours(name, dependency),
            })?;
        Some(name.replace('-', "_"))
    })
}

fn is_ours(name: &str, dependency: &Value<'_>) -> bool {
    dependency.pointer("/package").and_then(Value::as_str).unwrap_or(name) == PACKAGE
}

/// The workspace is the one that the manifest names, or else the nearest above it.
fn is_ours_in_workspace(folder: &Path, manifest: &Value<'_>, name: &str) -> bool {
    let start = folder.join(manifest.pointer("/package/workspace").and_then(Value::as_str).unwrap_or(""));
    let found = start.ancestors().find_map(|folder| {
        with_manifest(folder, |root| {
            let dependency = root.pointer("/workspace")?.pointer(&format!("/dependencies/{name}"));
            Some(dependency.is_some_and(|dependency| is_ours(name, dependency)))
        })
    });
    found == Some(true)
}

fn with_manifest<T>(folder: &Path, read: impl FnOnce(&Value<'_>) -> Option<T>) -> Option<T> {
    read(&toml_span::parse(&fs::read_to_string(folder.join("Cargo.toml")).ok()?).ok()?)
}

fn entries<'a, 'de>(value: &'a Value<'de>, path: &str) -> impl Iterator<Item = (&'a str, &'a Value<'de>)> {
    let table = value.pointer(path).and_then(Value::as_table);
    table.into_iter().flatten().map(|(key, value)| (&*key.name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_the_dependency_is_found() {
        let root = tempfile::tempdir().unwrap();
        let member = root.path().join("crates/app");
        fs::create_dir_all(&member).unwrap();
        let workspace = "[workspace.dependencies]\nlog = '0.4'\nshared = { package = 'throttlex' }";
        fs::write(root.path().join("Cargo.toml"), workspace).unwrap();
        for (manifest, name) in [
            ("[dependencies]\nlog = '0.4'\nthrottlex = '0.1'", Some("throttlex")),
            ("[dependencies]\nrate-limits = { package = 'throttlex' }", Some("rate_limits")),
            ("[dev-dependencies.limits]\npackage = 'throttlex'", Some("limits")),
            ("[target.'cfg(unix)'.dependencies]\nlimits.package = 'throttlex'", Some("limits")),
            ("[dependencies]\nlog.workspace = true\nshared.workspace = true", Some("shared")),
            ("package.workspace = '../..'\ndependencies.shared.workspace = true", Some("shared")),
            ("[dependencies]\nthrottlex = { package = 'another' }", None),
            ("not a manifest", None),
        ] {
            fs::write(member.join("Cargo.toml"), manifest).unwrap();
            assert_eq!(name_in(&member).as_deref(), name, "{manifest}");
        }
    }
}

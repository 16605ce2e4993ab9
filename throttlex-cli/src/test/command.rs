//! Runs `throttlex test`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::runner::Runner;
use super::suites::{Suite, gather};
use crate::args::Test;
use crate::console::{self, printable};
use crate::functions::Functions;
use crate::needs::PolicyInputs;
use crate::wording::{number, path};

/// Runs every test that can be loaded. It fails if one fails, a file is bad, or there is no test at all.
pub fn run(args: &Test, out: &mut impl Write) -> Result<ExitCode> {
    let functions = Functions::load(&args.tables.files)?;
    let (mut passed, mut failed, mut all_loaded) = (0, 0, true);
    for suite in gather(&args.files) {
        let Ok(Suite { policy, files }) =
            suite.map_err(|error| console::error(format_args!("{error:#}\n\n")))
        else {
            all_loaded = false;
            continue;
        };
        let (policy_name, wanted) = (path(&files[0].0), PolicyInputs::of(&[&policy], !args.http.no_http));
        if files.iter().all(|(_, file)| file.tests().is_empty()) {
            console::warn(format_args!("{policy_name} has no tests"));
        }
        for (index, (file_path, file)) in
            files.iter().enumerate().filter(|(_, (_, file))| !file.tests().is_empty())
        {
            let own = if index == 0 { String::new() } else { format!(" with {}", path(file_path)) };
            writeln!(out, "{policy_name}{own}")?;
            let runner = Runner { policy: &policy, wanted: &wanted, functions: &functions, file };
            for test in file.tests() {
                out.flush()?;
                runner.warnings(test).for_each(|warning| console::tell(&format!("{warning}\n\n")));
                let name = printable(&test.name);
                match runner.run(test)? {
                    Ok(()) => {
                        passed += 1;
                        writeln!(out, "  ok      {name}")?;
                    }
                    Err(failure) => {
                        failed += 1;
                        writeln!(out, "  FAILED  {name}\n\n{failure}\n")?;
                    }
                }
            }
        }
    }
    ensure!(
        passed + failed > 0 || !all_loaded,
        "there are no tests: add `test \"NAME\" {{ .. }}` to the policy, or to a file `.test` beside it"
    );
    writeln!(out, "{} passed, {} failed", number(passed), number(failed))?;
    Ok(if failed == 0 && all_loaded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

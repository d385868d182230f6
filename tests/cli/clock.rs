//! A user whose clock shows another date, for whatever depends on the day on which it is asked.

use crate::support::User;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const SHIFT: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
  int status = ((int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime"))(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += atol(getenv("CLOCK_SHIFT_SECONDS"));
  return status;
}
"#;

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = folder.join("clock-shift.so");
    // Tests in another process may be using it, so it is replaced in one step.
    let draft = folder.join(format!("clock-shift-{}.so", std::process::id()));
    let builder = User::new();
    builder.write("shift.c", SHIFT);
    builder.tool("cc", &["-shared", "-fPIC", "-o", draft.to_str().unwrap(), "shift.c", "-ldl"]);
    std::fs::rename(draft, &library).unwrap();
    library
});

/// The same user, at noon on `date`. It takes `LD_PRELOAD`, so it has no effect on macOS.
pub fn on(user: &User, date: &str) -> User {
    let noon: jiff::Timestamp = format!("{date}T12:00:00Z").parse().unwrap();
    let shift = noon.as_second() - jiff::Timestamp::now().as_second();
    user.with("LD_PRELOAD", LIBRARY.to_str().unwrap()).with("CLOCK_SHIFT_SECONDS", &shift.to_string())
}

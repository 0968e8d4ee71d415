//! A process's resident memory, from Linux's `/proc`. The benchmarks of `belay-cli` use it too.

pub(crate) fn megabytes(process: u32) -> crate::Result<f64> {
    let path = format!("/proc/{process}/status");
    let status = std::fs::read_to_string(&path).map_err(|error| format!("cannot read {path} ({error}); use Linux"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1_024.0 / 1e6)
}

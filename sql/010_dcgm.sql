-- The parts of util_ms, gpm_ms, pcie_ms and nvlink_ms that are known from dcgm-exporter.
ALTER TABLE gpu_segment ADD COLUMN dcgm_util_ms INTEGER;
ALTER TABLE gpu_segment ADD COLUMN dcgm_activity_ms INTEGER;
ALTER TABLE gpu_segment ADD COLUMN dcgm_pcie_ms INTEGER;
ALTER TABLE gpu_segment ADD COLUMN dcgm_nvlink_ms INTEGER;

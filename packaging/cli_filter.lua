-- Has sbatch print one line when a GPU job's last runs wasted much, or its budget is nearly gone.
-- Copy this file beside slurm.conf, and set CliFilterPlugins=lua. If you have a cli_filter.lua already,
-- end it with:  pcall(dofile, "/usr/share/gpuacct/cli_filter.lua")

-- Only the job's id goes into the command. It prints to a terminal's stderr, and gets 200 ms.
local COMMAND = "[ -t 2 ] || exit 0; exec >&2 2>/dev/null </dev/null; " ..
    "exec timeout --foreground -s KILL 0.2 gpuacct submit-hint %d"

local function succeed() return slurm.SUCCESS end
local pre_submit = slurm_cli_pre_submit or succeed
local post_submit = slurm_cli_post_submit or succeed
local is_wanted = false

slurm_cli_setup_defaults = slurm_cli_setup_defaults or succeed

function slurm_cli_pre_submit(options, offset)
    local result = pre_submit(options, offset)
    -- With --clusters, the id is that of another cluster's job.
    is_wanted = options["type"] == "sbatch" and not os.getenv("SLURM_JOB_ID")
        and not options["clusters"] and (tonumber(options["quiet"] or 0) or 1) == 0
    return result
end

function slurm_cli_post_submit(offset, job_id, step_id)
    if is_wanted and offset == 0 then
        pcall(function() os.execute(COMMAND:format(job_id)) end)
    end
    return post_submit(offset, job_id, step_id)
end

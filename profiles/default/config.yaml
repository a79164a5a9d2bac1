# A killed run resumes with the bare command. Tiertune holds a lock of its own, which a kill frees.
rerun-incomplete: true
nolock: true
# Tiertune decides by content what is due, and tells Snakemake through this one trigger.
rerun-triggers: [mtime]
# When config.yaml names a `container`, every rule runs in it. Otherwise Apptainer is not needed.
software-deployment-method: [apptainer]
# The default starts a solver whenever two jobs are ready.
scheduler: greedy

---
name: GPU use
description: How your jobs used their GPUs, and what your projects have left
icon: fa://chart-line
category: Jobs

apiVersion: v2
name: numafit
description: A NUMA-aware Kubernetes scheduler that predicts the kubelet's own admission verdict
type: application
version: 0.2.0
appVersion: v0.2.0
keywords: [scheduler, numa, topology]

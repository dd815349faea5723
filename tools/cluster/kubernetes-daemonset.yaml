# Serves `cudaclean metrics` on every GPU node. It ends no process.
# NOT RUN ON A CLUSTER: try it on one node first.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cudaclean-metrics
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: cudaclean-metrics
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cudaclean-metrics
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9477"
    spec:
      hostPID: true # holders are found in the node's /proc
      runtimeClassName: nvidia # brings NVML; leave it out where that runtime is the default
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: metrics
          # An image of your own, with cudaclean on its PATH. None is published, so this name is
          # never pulled: put yours here, and remove the policy.
          image: cudaclean:local
          imagePullPolicy: Never
          command: [cudaclean, metrics, --listen, "0.0.0.0:9477"]
          env:
            # Sees every GPU without taking one from the scheduler.
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
          ports:
            - name: metrics
              containerPort: 9477
          readinessProbe:
            tcpSocket:
              port: metrics
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            appArmorProfile:
              type: Unconfined # the default profile hides processes outside containers
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH] # other users' descriptors, and their ledgers

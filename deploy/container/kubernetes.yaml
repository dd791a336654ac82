# Set `image` to where you have pushed the Containerfile's image. docs/containers.md explains the rest.
# For HTTPS and HTTP/3, make the TLS secret `corelane`, and remove each `#` that no space follows.
# Then use `kubectl apply --server-side`, which can tell a TCP and a UDP port of one number apart.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: corelane
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: corelane}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: corelane}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Above the shutdown delay and the shutdown timeout together.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
      #volumes: [{name: tls, secret: {secretName: corelane}}]
      containers:
        - name: corelane
          image: corelane:0.3.0
          env:
            # It serves on while the proxies and balancers learn that the pod is ending.
            - {name: CORELANE_SHUTDOWN_DELAY, value: 10s}
            - {name: CORELANE_SHUTDOWN_TIMEOUT, value: 25s}
            #- {name: CORELANE_TLS_CERT, value: /tls/tls.crt}
            #- {name: CORELANE_TLS_KEY, value: /tls/tls.key}
            #- {name: CORELANE_HTTP3, value: "on"}
            #- {name: CORELANE_ALT_SVC_PORT, value: "443"}
          #volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
          ports:
            - {name: http, containerPort: 8080}
            #- {name: quic, containerPort: 8080, protocol: UDP}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /ready, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: admin}
            periodSeconds: 10
          # The CPU limit gives the number of workers. With whole CPUs and equal requests, the static
          # CPU manager gives the pod CPUs of its own, and each worker is then pinned to one.
          resources:
            requests: {cpu: "2", memory: 512Mi}
            limits: {cpu: "2", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            # Each node needs seccomp.json as /var/lib/kubelet/seccomp/corelane.json. With
            # `type: RuntimeDefault` instead, io_uring is usually denied and the server uses epoll.
            seccompProfile: {type: Localhost, localhostProfile: corelane.json}
---
apiVersion: v1
kind: Service
metadata:
  name: corelane
spec:
  selector: {app.kubernetes.io/name: corelane}
  ports:
    - {name: http, port: 80, targetPort: http}
    #- {name: https, port: 443, targetPort: http}
    #- {name: quic, port: 443, targetPort: quic, protocol: UDP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: corelane
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: corelane}

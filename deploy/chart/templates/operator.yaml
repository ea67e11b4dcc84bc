{{- $image := required "set image to where the nodes can pull pvclone, such as --set image=REGISTRY/pvclone:TAG" .Values.image }}
{{- if and (contains "@" $image) (not .Values.importerImage) }}
{{- fail "image has a digest, so set importerImage too" }}
{{- end }}
{{- $importer := include "pvclone.importerImage" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pvclone
  namespace: {{ .Release.Namespace }}
  labels: &labels
    app.kubernetes.io/name: pvclone
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: pvclone
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- range $field, $value := pick .Values.operator "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ quote $image }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          command: [pvclone-operator, run]
          args:
            - {{ print "--image=" $image | quote }}
            - {{ print "--importer-image=" $importer | quote }}
            - --max-clones={{ .Values.maxClones }}
            - --max-clones-per-node={{ .Values.maxClonesPerNode }}
            - --filesystem-overhead-percent={{ .Values.filesystemOverheadPercent }}
            - --certificate-lifetime={{ .Values.certificateLifetime }}
            - {{ print "--pod-defaults=" (toJson .Values.podDefaults) | quote }}
            - {{ print "--log-level=" .Values.operator.logLevel | quote }}
            {{- with .Values.imagePullPolicy }}
            - --image-pull-policy={{ . }}
            {{- end }}
            {{- if eq (toString .Values.automaticRoot) "false" }}
            - --no-automatic-root
            {{- end }}
            {{- if .Values.networkPolicy }}
            - --network-policy
            {{- end }}
            {{- if .Values.cdiApi }}
            - --cdi-api
            {{- end }}
            {{- if .Values.deviceClaims }}
            - --device-claims
            {{- end }}
            {{- if .Values.volumeFinalizers }}
            - --volume-finalizers=pvclone-volume-finalizers
            {{- end }}
            {{- if .Values.volumeMoves }}
            - --volume-moves=pvclone-volume-moves
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5, periodSeconds: 3}
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

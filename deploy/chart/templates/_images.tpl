{{- define "pvclone.importerImage" }}
{{- .Values.importerImage | default (regexReplaceAll "^(.*?)(:[^:/]*)?$" .Values.image "${1}-importer${2}") }}
{{- end }}

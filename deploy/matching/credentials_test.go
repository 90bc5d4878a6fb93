package main

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCredentialsComeFromTheVariables(t *testing.T) {
	for _, variable := range []string{"TLS_CA", "TLS_CERT", "TLS_KEY", "TOKEN_FILE", "TOKEN"} {
		t.Setenv("TAPEDECK_"+variable, "")
	}
	if options, err := credentials(); err != nil || options.TLS != nil || options.Token != "" {
		t.Fatalf("with none set: %+v, %v", options, err)
	}
	save := func(variable, content string) {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte("\uFEFF"+strings.ReplaceAll(content, "\n", "\r\n")), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv(variable, path)
	}
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	save("TAPEDECK_TLS_CA", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	save("TAPEDECK_TOKEN_FILE", "from-the-file")
	t.Setenv("TAPEDECK_TOKEN", "from-the-variable")
	options, err := credentials()
	if err != nil || options.Token != "from-the-file" {
		t.Fatalf("got %+v, %v", options, err)
	}
	answer, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: options.TLS}}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	answer.Body.Close()

	save("TAPEDECK_TLS_KEY", "a key alone")
	if _, err := credentials(); !strings.Contains(fmt.Sprint(err), "TAPEDECK_TLS_CERT") {
		t.Errorf("with a key alone: %v", err)
	}
	t.Setenv("TAPEDECK_TOKEN_FILE", "the-secret-itself")
	if _, err := credentials(); err == nil || strings.Contains(err.Error(), "the-secret") {
		t.Errorf("with a secret in place of its file: %v", err)
	}
}

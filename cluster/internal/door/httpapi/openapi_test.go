package httpapi

import (
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// The system tests hold the file's bodies to what a cluster takes and gives.
func TestOpenAPIHasExactlyTheRoutesAndTheirRoles(t *testing.T) {
	text, err := os.ReadFile("../../../../docs/openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	type operation struct {
		Role string `yaml:"x-role"`
	}
	var file struct {
		Paths map[string]struct{ Get, Post, Put, Patch, Delete *operation }
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		t.Fatal(err)
	}
	described := map[string]string{}
	for path, item := range file.Paths {
		for method, op := range map[string]*operation{
			"GET": item.Get, "POST": item.Post, "PUT": item.Put, "PATCH": item.Patch, "DELETE": item.Delete,
		} {
			if op != nil {
				described[method+" "+path] = op.Role
			}
		}
	}

	for _, r := range unstartedDoor(t).routes() {
		name := r.method + " " + strings.TrimSuffix(r.path, "{$}")
		if !r.betweenMembers() {
			if described[name] != r.role.String() {
				t.Errorf("docs/openapi.yaml needs %s with x-role %q, and has %q", name, r.role, described[name])
			}
			delete(described, name)
		}
	}
	for name := range described {
		t.Errorf("docs/openapi.yaml has %s, which is not served to clients", name)
	}
}

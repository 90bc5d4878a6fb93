package tests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"mime"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// apiNode is any object in docs/openapi.yaml, with the keys that the tests look at.
type apiNode struct {
	Ref         string `yaml:"$ref"`
	OperationID string `yaml:"operationId"`
	Get, Post   *apiNode
	Parameters  []*apiNode
	RequestBody *apiNode `yaml:"requestBody"`
	Name, In    string

	Responses, Content, Headers, Properties map[string]*apiNode

	Schema, Items *apiNode
	Values        *apiNode `yaml:"additionalProperties"`
	Type          string
	Enum          []string
	Required      any // names in a schema, and otherwise a flag
}

type apiFile struct {
	*testing.T `yaml:"-"`
	Paths      map[string]*apiNode
	Components map[string]map[string]*apiNode
}

func readOpenAPI(t *testing.T) apiFile {
	text, err := os.ReadFile("../docs/openapi.yaml")
	harness.Must(t, err)
	f := apiFile{T: t}
	harness.Must(t, yaml.Unmarshal(text, &f))
	return f
}

func (f apiFile) resolve(n *apiNode) *apiNode {
	if n == nil || n.Ref == "" {
		return n
	}
	kind, name, _ := strings.Cut(strings.TrimPrefix(n.Ref, "#/components/"), "/")
	if f.Components[kind][name] == nil {
		f.Fatalf("there is no %s", n.Ref)
	}
	return f.Components[kind][name]
}

func (n *apiNode) required() []any {
	names, _ := n.Required.([]any)
	return names
}

// check fails on a value that does not fit its schema, or has a field that the schema does not name.
func (f apiFile) check(where string, schema *apiNode, value any) {
	if schema = f.resolve(schema); schema == nil {
		f.Errorf("%s is not described", where)
		return
	}
	kind := "null"
	switch value := value.(type) {
	case map[string]any:
		kind = "object"
		for name, field := range value {
			f.check(where+"."+name, cmp.Or(schema.Properties[name], schema.Values), field)
		}
		for _, name := range schema.required() {
			if value[name.(string)] == nil {
				f.Errorf("%s lacks %s", where, name)
			}
		}
	case []any:
		kind = "array"
		for _, item := range value {
			f.check(where+"[]", schema.Items, item)
		}
	case float64:
		if kind = "number"; schema.Type == "integer" && value == math.Trunc(value) {
			kind = "integer"
		}
	case string:
		kind = "string"
	case bool:
		kind = "boolean"
	}
	if kind != schema.Type || schema.Enum != nil && !slices.Contains(schema.Enum, fmt.Sprint(value)) {
		f.Errorf("%s is the %s %v, and described as %s %v", where, kind, value, schema.Type, schema.Enum)
	}
}

func (f apiFile) checkJSON(where string, schema *apiNode, text string) (value any) {
	harness.Must(f, json.Unmarshal([]byte(text), &value))
	f.check(where, schema, value)
	return value
}

// Some fields appear only in trouble, so these are compared with their types too.
func TestOpenAPISchemasHaveTheClientsFields(t *testing.T) {
	f := readOpenAPI(t)
	var compare func(where string, schema *apiNode, of reflect.Type)
	compare = func(where string, schema *apiNode, of reflect.Type) {
		switch schema = f.resolve(schema); {
		case schema == nil:
			t.Errorf("%s is not described", where)
		case of.Kind() == reflect.Pointer:
			compare(where, schema, of.Elem())
		case of.Kind() == reflect.Slice:
			compare(where, schema.Items, of.Elem())
		case of.Kind() == reflect.Struct && of != reflect.TypeFor[time.Time]():
			unmatched := maps.Clone(schema.Properties)
			for _, field := range reflect.VisibleFields(of) {
				if field.Anonymous {
					continue // its own fields come next
				}
				name, _, optional := strings.Cut(field.Tag.Get("json"), ",omit")
				if slices.Contains(schema.required(), any(name)) == optional {
					t.Errorf("%s.%s should have required: %v", where, name, !optional)
				}
				compare(where+"."+name, unmatched[name], field.Type)
				delete(unmatched, name)
			}
			for name := range unmatched {
				t.Errorf("%s has no field %s", where, name)
			}
		}
	}
	compare("Status", f.Components["schemas"]["Status"], reflect.TypeFor[client.Status]())
	compare("Promotion", f.Components["schemas"]["Promotion"], reflect.TypeFor[client.Promotion]())
	compare("Event", f.Components["schemas"]["Event"], reflect.TypeFor[client.Event]())
	compare("Consumer", f.Components["schemas"]["Consumer"], reflect.TypeFor[client.ConsumerStatus]())
	compare("Replay", f.Components["schemas"]["Replay"], reflect.TypeFor[client.Replay]())
	compare("Failure", f.Components["schemas"]["Failure"].Properties["error"], reflect.TypeFor[client.Error]())
}

func TestEveryOpenAPIOperationWorksAsDescribed(t *testing.T) {
	t.Parallel()
	f := readOpenAPI(t)
	c := harness.New(t, harness.Options{Flags: []string{"--cold-store", "file://" + t.TempDir()}})
	type operation struct {
		*apiNode
		method, path string
	}
	operations := map[string]operation{}
	// untried ends up empty if every operation, query parameter and field of a request was used.
	untried := map[string]bool{}
	jsonBody := func(op *apiNode) *apiNode {
		if body := f.resolve(op.RequestBody); body != nil && body.Content["application/json"] != nil {
			return f.resolve(body.Content["application/json"].Schema)
		}
		return nil
	}
	for path, item := range f.Paths {
		for method, op := range map[string]*apiNode{http.MethodGet: item.Get, http.MethodPost: item.Post} {
			if op == nil || op.Responses["101"] != nil { // the Go client's tests use those
				continue
			}
			operations[op.OperationID], untried[op.OperationID] = operation{op, method, path}, true
			op.Parameters = append(op.Parameters, item.Parameters...)
			for _, p := range op.Parameters {
				if p.In == "query" {
					untried[op.OperationID+"?"+p.Name] = true
				}
			}
			if body := jsonBody(op); body != nil {
				for name := range body.Properties {
					untried[op.OperationID+"."+name] = true
				}
			}
		}
	}

	via, calls := c.Members[0], 0
	// call takes the path's parameter, a query, or both as "1?query".
	call := func(status int, name, target, body string) string {
		t.Helper()
		op, known := operations[name]
		if !known {
			t.Fatalf("there is no operation %s", name)
		}
		delete(untried, name)
		id, query, _ := strings.Cut(target, "?")
		given, err := url.ParseQuery(query)
		harness.Must(t, err)
		for parameter := range given {
			if delete(untried, name+"?"+parameter); !slices.ContainsFunc(op.Parameters, func(p *apiNode) bool { return p.Name == parameter }) {
				t.Errorf("%s has no parameter %s", name, parameter)
			}
		}
		if schema := jsonBody(op.apiNode); schema != nil {
			if calls++; schema.Properties["request"] != nil {
				body = strings.TrimSuffix(fmt.Sprintf(`"request":"r%d",%s`, calls, body), ",")
			}
			body = "{" + body + "}"
			for field := range f.checkJSON(name+"'s request", schema, body).(map[string]any) {
				delete(untried, name+"."+field)
			}
		}

		// A forwarded request's outcome is unknown if the leader changes, as it does in a transfer.
		var answer webAnswer
		harness.WaitFor(t, "a known outcome of "+name, func() bool {
			answer = webAsk(t, op.method, via, strings.Replace(op.path, "{id}", id, 1)+"?"+query, body)
			return !strings.Contains(answer.body, `"code":"outcome_unknown"`)
		})
		response := f.resolve(cmp.Or(op.Responses[fmt.Sprint(answer.status)], op.Responses["default"]))
		kind, _, _ := mime.ParseMediaType(answer.header.Get("Content-Type"))
		if answer.status != status || response.Content[kind] == nil {
			t.Fatalf("%s answered %d with %s: %.300s", name, answer.status, kind, answer.body)
		}
		for header := range response.Headers {
			if answer.header.Get(header) == "" {
				t.Errorf("%s answered without %s", name, header)
			}
		}
		for line := range strings.Lines(answer.body) {
			if strings.HasSuffix(kind, "json") {
				f.checkJSON(name, response.Content[kind].Schema, line)
			}
		}
		return answer.body
	}
	ok := func(name, target, body string) string {
		t.Helper()
		return call(http.StatusOK, name, target, body)
	}

	ok("start", "", `"channel":"a","stream":7,"sync_level":1,"segment_size":65536,"exclusive":true,"producer":"p","unique":true,"start":0`)
	for first := range 4 {
		ok("publish", fmt.Sprint("a?by_name=true&format=lines&producer=p&first=", first), strings.Repeat("\xff", 70_000))
	}
	call(http.StatusBadRequest, "publish", "1?format=ndjson&producer=p&first=4", `{"data":"text"}`+"\nnot JSON")
	ok("claim", "1", `"name":"p"`)
	ok("claim", "1", `"name":"done"`)
	ok("releaseProducer", "1", `"name":"done"`)
	ok("producerReleased", "1?name=done", "")
	ok("releasedFingerprints", "1", "")
	ok("replay", "a?by_name=true&format=ndjson&from=3&length=2&follow=true", "")
	ok("replay", "1?format=length-prefixed&since=2020-01-01T00:00:00Z&until=2020-01-02T00:00:00Z", "")
	ok("replay", "1", "")
	ok("replay", "1?last=2&all_days=true", "")
	ok("replay", "1?by_id=true&stream=7&format=ndjson&from=0&span=0&stale=true&allow_purged=true&end=true&spans=true", "")
	ok("publish", "1?by_id=true&stream=7", "")
	ok("events", "?after=0&wait=0s&progress=true", "")
	const byName, byID = `"name":"k","channel":"a","stream":7`, `"name":"k","recording":1`
	var opened struct{ Generation int }
	harness.Must(t, json.Unmarshal([]byte(ok("openConsumer", "", byName+`,"position":0,"span":"0"`)), &opened))
	harness.Must(t, json.Unmarshal([]byte(ok("openConsumer", "", fmt.Sprint(byID, `,"after":`, opened.Generation))), &opened))
	ok("replay", fmt.Sprint("a?format=ndjson&end=true&consumer=k&generation=", opened.Generation), "")
	ok("commitConsumers", "", fmt.Sprint(`"commits":[{"name":"k","generation":1},{"name":"k","generation":`, opened.Generation, "}]"))
	ok("commitConsumer", "", fmt.Sprint(`"name":"k","position":1,"span":"0","close":true,"generation":`, opened.Generation))
	ok("holdConsumer", "", byName)
	ok("consumers", "?channel=a", "")
	ok("holdConsumer", "", byID+`,"release":true`)
	ok("setConsumer", "", byName+`,"position":2,"span":"0"`)
	ok("deleteConsumer", "", byName)
	ok("setConsumer", "", byID+`,"since":"2020-01-01T00:00:00Z"`)
	ok("deleteConsumer", "", byID)
	var sent struct{ ID string }
	var taken struct{ Range struct{ Taken int } }
	harness.Must(t, json.Unmarshal([]byte(ok("send", "", `"subscription":"s","query":{"channel":"a","from":{"position":1},"follow":true},"bound":2`)), &sent))
	harness.Must(t, json.Unmarshal([]byte(ok("take", "", `"subscription":"s"`)), &taken))
	ok("raiseBound", "", fmt.Sprintf(`"id":%q,"position":3`, sent.ID))
	ok("replays", "", "")
	ok("finish", "", fmt.Sprintf(`"id":%q,"taken":%d`, sent.ID, taken.Range.Taken))
	ok("stopReplays", "", `"recording":1`)
	ok("stopReplays", "", `"all":true`)
	harness.Must(t, json.Unmarshal([]byte(ok("send", "", `"subscription":"s","query":{"recording":1,"length":1}`)), &sent))
	ok("stopReplays", "", fmt.Sprintf(`"id":%q`, sent.ID))
	ok("locate", "1?time=2020-01-01T00:00:00Z&allow_purged=true&all_days=true", "")
	ok("verify", "1", `"from":0,"until":5`)
	ok("verifyMany", "", `"stretches":[{"recording":1,"from":0,"until":5}]`)
	ok("previewRetention", "1?max_bytes=1&max_age_ns=0", "")
	ok("lease", "1", `"name":"l","position":3`)
	call(http.StatusBadRequest, "revoke", "", `"certificate":"none"`)
	ok("retain", "1", `"max_bytes":1000000000,"max_age_ns":86400000000000`)
	ok("retain", "1", `"local_bytes":1000000000,"local_age_ns":86400000000000`)
	ok("setHold", "1", `"name":"h","position":3`)
	ok("describe", "1", "")
	ok("releaseHold", "1", `"name":"h"`)
	ok("lease", "1", `"name":"l"`)
	ok("segments", "1", "")
	ok("detachSegments", "1", `"position":1`)
	ok("attachSegments", "1", `"position":0`)
	ok("detachSegments", "1", `"position":1`)
	ok("deleteDetached", "1", "")
	ok("purgeSegments", "1", `"position":2`)
	ok("rename", "1", `"channel":"b"`)
	ok("list", "?channel=b&contains=b&stream=7&after=0&limit=1&order=newest&named=true", "")
	ok("list", "?newest_days=true", "")
	ok("stop", "1", "")
	ok("extend", "1", "")
	ok("stop", "1", "")
	ok("truncate", "1", `"position":4`)
	ok("start", "", `"channel":"b","stream":7,"sync_level":1,"segment_size":65536,"start":4`)
	ok("publish", "2", "m")
	ok("stop", "2", "")
	ok("migrateSegments", "1", `"source":2`)
	ok("exposeToAeron", "1", `"term_length":1048576,"mtu":1408`)
	ok("purge", "1", "")

	other := harness.New(t, harness.Options{Members: 1})
	other.Producer(other.Record("far", client.StartOptions{}), harness.Load{}).Send(2)
	source := fmt.Sprintf(`"source":[%q],`, other.Members[0].Address)
	ok("replicate", "", source+`"channel":"far","stream":1,"new":true,"follow":true,"through_stops":true`)
	ok("replications", "", "")
	ok("stopReplication", "3", "")
	ok("replicate", "", source+`"recording":1,"unambiguous":true,"into":3,"until":2`)
	c.Producer(c.Record("near", client.StartOptions{}), harness.Load{}).Send(1)
	ok("producers", "", "")
	ok("channels", "?search=A&after=1&limit=1", "")
	ok("channels", "?order=busiest", "")
	call(http.StatusBadRequest, "channels", "?order=busiest&after=1", "")
	ok("preview", "?channel=near&stream=1&last=5", "")
	ok("preview", "?recording=3", "")
	call(http.StatusBadRequest, "preview", "", "")
	call(http.StatusNotFound, "describe", "99", "")
	for _, name := range []string{"status", "successor", "acceptLoss", "page", "alive", "ready", "metrics", "profiles"} {
		ok(name, "", "")
	}
	const descriptor = `"aeron":{"channel":"aeron:ipc","original_channel":"aeron:ipc","session":5,"term_length":65536,` +
		`"mtu":1408,"initial_term_id":7,"segment_length":65536,"detached_from":64,"start":64,"end":64,"floor":64,` +
		`"floor_position":0}`
	var imported client.Recording
	harness.Must(t, json.Unmarshal([]byte(ok("start", "", `"channel":"imported",`+descriptor)), &imported))
	frames := fmt.Sprint(imported.ID)
	ok("setAeronTail", frames, `"generation":0,"tail":{"position":0,"byte":128}`)
	ok("stop", frames, "")
	ok("extendAeron", frames, `"from":96,`+descriptor)
	days := fmt.Sprint(c.Record("days", client.StartOptions{}))
	ok("rollDaily", days, `"at":"17:00","zone":"America/New_York"`)
	ok("roll", days, "")
	call(http.StatusConflict, "roll", days, "")
	ok("newestDay", days, "")
	ok("rollDaily", days, `"off":true`)
	ok("aeronSubscriptions", "", "")
	ok("endAeronSubscription", "", `"id":7`)
	ok("backup", "", `"in_turns":true,"ticket":{"epoch":1,"number":1}`)
	ok("forgetColdStore", "", "")
	ok("backup", "", "")
	ok("hello", "?after=0", "")
	ok("transfer", "", `"name":"n1"`)
	ok("prefer", "", `"name":"n2"`)
	for _, name := range []string{"preferred", "status", "clearPreference"} {
		ok(name, "", "")
	}
	ok("events", "?after=0", "")
	c.Join("n4")
	c.WaitHealthy()
	ok("replaceMember", "", `"name":"n3","with":"n4"`)
	c.WaitStatus("n3 to go", func(s client.Status) bool { return len(s.Members) == 3 && s.Health == client.Healthy })
	ok("removeMember", "", `"name":"n4"`)

	east, west := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{Members: 1})
	east.Producer(east.Record("orders", client.StartOptions{}), harness.Load{}).Send(1)
	isLive := func(s client.Status) bool { return s.Site != nil && s.Site.State == client.StandbyLive }
	via = west.Members[0]
	ok("startStandby", "", fmt.Sprintf(`"source":[%q],"delay_ns":1000000000`, east.Members[0].Address))
	west.WaitStatus("a live standby", isLive)
	ok("site", "", "")
	ok("catchUpStandby", "", "")
	ok("promote", "", `"force":false`)
	eastID := east.WaitStatus("a live standby", isLive).ClusterID
	ok("site", "", "")
	via = east.Members[0]
	ok("stopStandby", "", "")
	via = west.Members[0]
	ok("forgetStandby", "", fmt.Sprintf(`"cluster_id":%q`, eastID))
	var standing struct{ Family string }
	harness.Must(t, json.Unmarshal([]byte(ok("siteStanding", "", "")), &standing))
	partner := fmt.Sprintf(`{"cluster_id":%q,"addresses":[%q]}`, eastID, east.Members[0].Address)
	ok("leaseToStandby", "", `"standby":`+partner+`,"copied":[{"recording":1,"at":1}]`)
	ok("yield", "", fmt.Sprintf(`"to":%s,"family":%q,"generation":2,"stage":"forced","delay_ns":0`, partner, standing.Family))
	if len(untried) > 0 {
		t.Errorf("described but never tried: %v", slices.Sorted(maps.Keys(untried)))
	}
}

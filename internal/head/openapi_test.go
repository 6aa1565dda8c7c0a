package head

import (
	"encoding"
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3gen"
	"github.com/google/go-cmp/cmp"

	"nightgrid/internal/api"
	"nightgrid/internal/room"
)

const description = "../../docs/openapi.json"

type operation struct {
	summary        string
	request, reply reflect.Type
	query          []string
}

// raw is a body that is not JSON.
type raw []byte

func takes[Request, Reply any](summary string, query ...string) operation {
	return operation{summary, reflect.TypeFor[Request](), reflect.TypeFor[Reply](), query}
}

func gives[Reply any](summary string, query ...string) operation {
	return operation{summary, nil, reflect.TypeFor[Reply](), query}
}

func operations() map[string]operation {
	return map[string]operation{
		"POST /v1/jobs":                    takes[api.Submission, api.Submitted]("Queue a job. With a key, a repeated request makes one job."),
		"GET /v1/jobs":                     gives[[]api.Job]("List unfinished jobs, or with all=true every job", "all"),
		"GET /v1/jobs/{job}":               gives[api.Detail]("Describe a job or a task, with wait=true once it has ended", "wait"),
		"POST /v1/jobs/{job}/cancel":       gives[api.Detail]("Cancel a job or a task"),
		"POST /v1/jobs/{job}/retry":        gives[api.Retried]("Run again what did not complete, with afresh=true from its beginning", "afresh"),
		"POST /v1/jobs/{job}/hold":         gives[api.None]("Keep a job's waiting tasks from starting"),
		"POST /v1/jobs/{job}/release":      gives[api.None]("Let a held job start"),
		"POST /v1/jobs/{job}/signal":       takes[api.Signal, api.Reached]("Send a signal to what runs of a job: to all, to its script or to its steps"),
		"POST /v1/jobs/{job}/requeue":      gives[api.Reached]("Stop what runs of a job, and run it again with its files as they are"),
		"GET /v1/jobs/{job}/allocation":    gives[api.Allocation]("Say what a running task holds of which nodes, with wait=true once it runs", "wait"),
		"POST /v1/jobs/{job}/steps/{step}": gives[raw]("Upgrade the connection to one that starts processes on a node of a running task, for srun (its owner and root)", "attempt", "node"),
		"GET /v1/jobs/{job}/why":           gives[api.Why]("Say what a job waits for"),
		"PUT /v1/jobs/{job}/input":         takes[raw, api.None]("Give up to 1 MiB of standard input at a byte offset, the last with end=true", "offset", "end"),
		"GET /v1/jobs/{job}/output":        gives[api.Event]("Stream the output as one event on each line, from a task's number, with follow=true to the job's end", "follow", "from"),
		"DELETE /v1/jobs/{job}/output":     gives[api.None]("Delete a finished job's logs"),
		"GET /v1/tasks":                    gives[[]api.Task]("List unfinished tasks and those that have ended since a time; job, user and name may be repeated", "job", "user", "name", "since", "brief"),
		"GET /v1/usage":                    gives[[]api.Usage]("Sum use by user and room, between two days such as 2027-01-31", "from", "to"),
		"GET /v1/history":                  gives[[]api.Ran]("List the latest tasks, for a simulation"),
		"GET /v1/nodes":                    gives[[]api.Node]("List the machines"),
		"GET /v1/nodes/{node}/log":         gives[[]api.LogLine]("Give a machine's boot stages and messages (administrators)"),
		"POST /v1/nodes/{node}/{action}":   takes[api.NodeChange, api.Node]("Approve, drain, resume, wake or forget a machine (administrators)"),
		"POST /v1/inventory":               takes[[]api.Listed, api.None]("Approve many machines (administrators)"),
		"POST /v1/tokens":                  takes[api.None, api.Token]("Make a token with which one machine joins (administrators)"),
		"GET /v1/doctor":                   gives[[]api.Finding]("Look for what is wrong, with quick=true not on the networks (administrators)", "quick"),
		"GET /v1/rooms":                    gives[[]api.Room]("List the rooms"),
		"GET /v1/rooms/{room}/lessons":     gives[[]room.Span]("List a room's lessons between two days", "from", "to"),
		"POST /v1/rooms/{room}":            takes[api.RoomChange, api.Room]("Set a room to grid, desktop, off or auto (administrators)"),
		"GET /v1/rooms/{room}":             gives[api.Room]("Describe a room"),
		"POST /v1/rooms/{room}/desktop":    takes[api.GiveBack, api.Room]("Give a room back for at least some time (administrators, and its teachers' tokens)"),
		"GET /v1/rooms/{room}/week":        gives[api.Week]("Give a room's lessons, load and largest jobs in the week of a day", "day"),
		"GET /v1/nights":                   gives[[]api.Night]("Report on each room's last night"),
		"GET /v1/nodes/{node}/trend":       gives[api.Trend]("Give a node's CPU, memory, network and temperature for half an hour, or with day=true for a day", "day"),
		"GET /v1/queue":                    gives[api.Page]("List 50 jobs, the newest first; show is running, waiting, ended or failed, and search part of a name, or a user", "show", "search", "node", "before"),
		"POST /v1/clock":                   takes[api.None, time.Time]("Vouch for the head's clock (administrators)"),
		"GET /v1/images":                   gives[[]api.Image]("List the added images"),
		"DELETE /v1/images/{image}":        gives[api.None]("Remove an image"),
		"POST /v1/images/{image}/rollback": gives[[]api.Image]("Return a desktop to the image that it replaced (root)"),
		"POST /v1/uploads":                 takes[api.NewImage, api.Upload]("Begin to add an image"),
		"PUT /v1/uploads/{upload}":         takes[raw, api.None]("Send an image's chunks, as a CBOR sequence of byte strings"),
		"POST /v1/uploads/{upload}":        takes[api.Commit, []api.Image]("Finish adding an image"),
		"DELETE /v1/uploads/{upload}":      gives[api.None]("Give up adding an image"),
		"POST /v1/logins":                  takes[api.NewLogin, api.Login]("Make a user's token (on the head's socket only)"),
		"GET /v1/logins":                   gives[[]api.Login]("List users' tokens"),
		"DELETE /v1/logins/{name}":         gives[api.None]("Revoke a token", "user"),
		"GET /v1/caller":                   gives[api.Caller]("Say who is calling"),
		"GET /v1/backup":                   gives[raw]("Stream a backup, which is whole unless the trailer Failure is set (root)"),
		"GET /v1/heads":                    gives[[]api.Head]("List the heads, witnesses and gateways"),
		"POST /v1/heads/tokens":            takes[api.None, api.Token]("Make a token with which one of those joins (root)"),
		"DELETE /v1/heads/{name}":          gives[api.None]("Remove one (root)"),
		"POST /v1/heads/promotion":         takes[api.None, api.Promoted]("Make a head that has no majority the only one (root)"),
	}
}

// asEncoded corrects the types that write their own JSON.
func asEncoded(_ string, of reflect.Type, _ reflect.StructTag, schema *openapi3.Schema) error {
	switch {
	case of == reflect.TypeFor[api.Text]():
		*schema = *openapi3.NewOneOfSchema(openapi3.NewStringSchema(), openapi3.NewObjectSchema().WithProperty("base64", openapi3.NewBytesSchema()))
	case of == reflect.TypeFor[api.None]():
		*schema = *openapi3.NewObjectSchema()
	case of != reflect.TypeFor[time.Time]() && of.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		*schema = *openapi3.NewStringSchema()
	case of.Kind() == reflect.Array:
		*schema = *openapi3.NewArraySchema().WithItems(openapi3.NewIntegerSchema())
	case of.Kind() == reflect.Slice:
		schema.Nullable = true
	}
	return nil
}

// schemaOf puts each struct into the document once.
func schemaOf(t *testing.T, schemas openapi3.Schemas, of reflect.Type) *openapi3.SchemaRef {
	t.Helper()
	if of.Kind() == reflect.Slice {
		return (&openapi3.Schema{Type: &openapi3.Types{"array"}, Nullable: true, Items: schemaOf(t, schemas, of.Elem())}).NewRef()
	}
	schema, err := openapi3gen.NewSchemaRefForValue(reflect.Zero(of).Interface(), nil, openapi3gen.SchemaCustomizer(asEncoded))
	if err != nil {
		t.Fatal(err)
	}
	schemas[of.Name()] = schema
	return openapi3.NewSchemaRef("#/components/schemas/"+of.Name(), schema.Value)
}

func describeAPI(t *testing.T) *openapi3.T {
	t.Helper()
	bearer := &openapi3.SecurityScheme{Type: "http", Scheme: "bearer", Description: "From `nightgrid token add`. The head's socket needs none."}
	doc := &openapi3.T{
		OpenAPI: "3.0.3", Info: &openapi3.Info{Title: "Nightgrid", Version: "1"}, Security: openapi3.SecurityRequirements{{"token": {}}},
		Components: &openapi3.Components{Schemas: openapi3.Schemas{}, SecuritySchemes: openapi3.SecuritySchemes{"token": {Value: bearer}}},
	}
	content := func(of reflect.Type) openapi3.Content {
		if of == reflect.TypeFor[raw]() {
			return openapi3.NewContentWithSchema(openapi3.NewStringSchema().WithFormat("binary"), []string{"application/octet-stream"})
		}
		kind := map[bool]string{false: "application/json", true: "application/x-ndjson"}[of == reflect.TypeFor[api.Event]()]
		return openapi3.NewContentWithSchemaRef(schemaOf(t, doc.Components.Schemas, of), []string{kind})
	}
	for pattern, o := range operations() {
		method, path, _ := strings.Cut(pattern, " ")
		described := &openapi3.Operation{Summary: o.summary, Responses: openapi3.NewResponses(
			openapi3.WithName("200", openapi3.NewResponse().WithDescription("Done").WithContent(content(o.reply))),
			openapi3.WithName("default", openapi3.NewResponse().WithDescription("Refused; after 503, ask again").WithContent(content(reflect.TypeFor[api.Error]()))),
		)}
		if o.request != nil {
			described.RequestBody = &openapi3.RequestBodyRef{Value: openapi3.NewRequestBody().WithRequired(true).WithContent(content(o.request))}
		}
		for _, name := range regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(path, -1) {
			described.AddParameter(openapi3.NewPathParameter(name[1]).WithSchema(openapi3.NewStringSchema()))
		}
		for _, name := range o.query {
			described.AddParameter(openapi3.NewQueryParameter(name).WithSchema(openapi3.NewStringSchema()))
		}
		doc.AddOperation(path, method, described)
	}
	return doc
}

func TestOpenAPIDescribesEveryRoute(t *testing.T) {
	if diff := cmp.Diff(slices.Sorted(maps.Keys(new(Head).handlers())), slices.Sorted(maps.Keys(operations()))); diff != "" {
		t.Fatalf("the routes that are served and described differ: %s", diff)
	}
	want, err := json.MarshalIndent(describeAPI(t), "", " ")
	if err != nil {
		t.Fatal(err)
	}
	doc, err := openapi3.NewLoader().LoadFromData(want)
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(description); string(got) != string(want)+"\n" {
		t.Errorf("%s was out of date, and has been written again (%v); commit it", description, os.WriteFile(description, append(want, '\n'), 0o644))
	}
}

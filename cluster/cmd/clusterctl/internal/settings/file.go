package settings

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/tapedeck/tapedeck/cluster/internal/textfile"
)

// readFile sets each entry of the table that the file names.
func readFile(path string, table []setting) error {
	document, err := textfile.Read(path)
	if err != nil {
		return fmt.Errorf("reading the settings: %w", err)
	}
	// Decoding checks the syntax. Only the parser below knows the line of each key.
	if err := toml.Unmarshal(document, &struct{}{}); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return fmt.Errorf("%s, line %d: %w; write each setting once, in UTF-8, as key = \"value\"", path, line, err)
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	var parser unstable.Parser
	seen := map[string]bool{}
	for parser.Reset(document); parser.NextExpression(); {
		expression := parser.Expression()
		var parts []string
		var last unstable.Range
		for key := expression.Key(); key.Next(); {
			parts = append(parts, string(key.Node().Data))
			last = key.Node().Raw
		}
		if err := assign(table, strings.Join(parts, "."), expression, seen); err != nil {
			return fmt.Errorf("%s, line %d: %w", path, parser.Shape(last).Start.Line, err)
		}
	}
	return parser.Error()
}

func assign(table []setting, key string, expression *unstable.Node, seen map[string]bool) error {
	if expression.Kind != unstable.KeyValue {
		return fmt.Errorf("unknown section %q; the settings stand at the top, in no section", key)
	}
	at := slices.IndexFunc(table, func(s setting) bool {
		return strings.EqualFold(key, s.key) || strings.EqualFold(key, s.flag())
	})
	if at < 0 {
		return fmt.Errorf("unknown key %q; \"clusterctl serve --help\" lists the settings", key)
	}
	entry := table[at]
	if seen[entry.key] {
		return fmt.Errorf("%s is set twice; keep one", entry.key)
	}
	seen[entry.key] = true
	_, isList := entry.value.(listValue)
	written, err := asText(expression.Value(), isList)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	if err := entry.value.Set(written); err != nil {
		return fmt.Errorf("%s is %q: %w", key, written, err)
	}
	return nil
}

// asText writes a TOML value as it would be given to a flag.
func asText(node *unstable.Node, isList bool) (string, error) {
	switch {
	case node.Kind == unstable.String || node.Kind == unstable.Bool:
		return string(node.Data), nil
	case node.Kind == unstable.Integer:
		n, err := strconv.ParseInt(string(node.Data), 0, 64)
		return strconv.FormatInt(n, 10), err
	case node.Kind == unstable.Array && isList:
		var items []string
		for children := node.Children(); children.Next(); {
			item, err := asText(children.Node(), false)
			if err != nil {
				return "", err
			}
			items = append(items, item)
		}
		return strings.Join(items, ","), nil
	case isList:
		return "", errors.New("write it as an array of strings")
	}
	return "", errors.New("write it as a string in quotes or a whole number")
}

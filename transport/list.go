package transport

import (
	"bufio"
	"encoding/json"
	"iter"
	"net/http"
)

// WriteList answers with a JSON array, of which it holds one element at a time.
func WriteList[T any](w http.ResponseWriter, elements iter.Seq[T]) {
	beginJSON(w, http.StatusOK)
	out := bufio.NewWriterSize(w, 32<<10)
	_ = out.WriteByte('[') // out keeps its first error
	separator := ""
	for element := range elements {
		encoded, err := json.Marshal(element)
		if err != nil {
			panic(http.ErrAbortHandler) // or the caller would take part of the list for the whole
		}
		_, _ = out.WriteString(separator)
		if _, err := out.Write(encoded); err != nil {
			return // the caller has gone
		}
		separator = ","
	}
	_, _ = out.WriteString("]\n")
	_ = out.Flush()
}

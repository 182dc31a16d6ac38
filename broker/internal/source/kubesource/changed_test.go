package kubesource

import (
	"fmt"
	"testing"

	"github.com/credbroker/credbroker/internal/kube"
)

func TestDataChangedAt(t *testing.T) {
	entry := func(year int, fields string) string {
		return fmt.Sprintf(`{"time": "%d-01-01T00:00:00Z", "fieldsType": "FieldsV1", "fieldsV1": {%s}}`, year, fields)
	}
	const data, labels = `"f:data": {"f:token": {}}, "f:type": {}`, `"f:metadata": {"f:labels": {"f:a": {}}}`
	for managers, want := range map[string]int{
		"":                  2020,
		entry(2023, labels): 2020,
		entry(2022, data) + "," + entry(2021, data) + "," + entry(2023, labels): 2022,
		entry(2021, data) + "," + entry(2023, `"f:data": {".": {}}, `+labels):   2021,
		entry(2022, `"f:stringData": {"f:token": {}}`):                          2022,
	} {
		var o kube.Object
		err := o.UnmarshalJSON([]byte(`{"apiVersion": "v1", "kind": "Secret", "metadata": ` +
			`{"creationTimestamp": "2020-01-01T00:00:00Z", "managedFields": [` + managers + `]}}`))
		if got := dataChangedAt(&o).UTC().Year(); err != nil || got != want {
			t.Errorf("%s: got %d (%v), want %d", managers, got, err, want)
		}
	}
}

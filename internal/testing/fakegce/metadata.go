package fakegce

import "regexp"

const maxMetadataValue = 256 << 10

var keyForm = regexp.MustCompile(`^[\w-]{1,128}$`)

type metadata struct {
	Items []struct {
		Key   string `json:"key"`
		Value string `json:"value"`
	} `json:"items"`
}

func (m metadata) check() *apiError {
	seen := map[string]bool{}
	for _, item := range m.Items {
		if !keyForm.MatchString(item.Key) || seen[item.Key] || len(item.Value) > maxMetadataValue {
			return invalid("Invalid value for field 'resource.metadata': the item '%s'.", item.Key)
		}
		seen[item.Key] = true
	}
	return nil
}

// Metadata returns that of the instance with a name, in any project. It is nil if there is no such instance.
func (c *Compute) Metadata(name string) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, instance := range c.instances {
		if instance.Name != name {
			continue
		}
		values := map[string]string{}
		for _, item := range instance.Metadata.Items {
			values[item.Key] = item.Value
		}
		return values
	}
	return nil
}

// Reads a request for a chat completion. The other chat APIs rewrite their requests as one of
// these, so the same conversation gives the same prompt and digest over each of them.

#pragma once

#include "compute_service/server/http/apis/openai_request.h"

namespace lockstep::compute::http {

// The result has one generation.
absl::StatusOr<OpenAiRequest> ReadChatRequest(json::object body);

// Removes a field, and returns it. An absent field is null.
json::value TakeField(json::object& body, std::string_view name);
// Sets a field that another API's field translates to, unless `value` is null. It is an error if
// the client has set that field too.
absl::Status PutField(json::object& body, std::string_view name, json::value value);

// Appends a block of text. Unlike the parts of a chat's message, the blocks of the other APIs are
// whole paragraphs, so a line end goes between two that no white space separates.
void AppendBlock(std::string_view block, std::string& text);
// Takes a string, or a list of text blocks.
absl::StatusOr<std::string> TextOfBlocks(const json::value& content);

// Pairs of a field of chat completions and the field of another API that it comes from.
using FieldOrigins = std::initializer_list<std::pair<std::string_view, std::string_view>>;
// Lets an error of ReadChatRequest name the field that the client sent.
absl::Status NameOrigin(const absl::Status& error, FieldOrigins origins);

// A function in the form of chat completions. Members that are null are left out.
json::object FunctionTool(const json::value& name, const json::value& description,
                          const json::value& parameters, const json::value& strict);
json::object FunctionCall(const json::value& id, std::string_view name, std::string_view arguments);

}  // namespace lockstep::compute::http

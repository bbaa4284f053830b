description: Any labelled data, with every label hidden. All training rows make one stage.
protocol: unlabelled
